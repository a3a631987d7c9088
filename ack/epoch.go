package ack

import (
	"context"
	"sync"
	"sync/atomic"
)

// The phases of an epoch.
const (
	live    uint32 = iota
	closing        // what has started may finish; nothing else starts
	ended
)

// An Epoch is one period in which a source owns some records, such as one assignment of a partition.
type Epoch struct {
	phase  atomic.Uint32
	ctx    context.Context
	cancel context.CancelCauseFunc
	parent *Epoch

	mu       sync.Mutex
	children map[*Epoch]struct{}
}

// NewEpoch begins an epoch whose handles' contexts have the values of ctx. Only [Epoch.End] cancels them.
func NewEpoch(ctx context.Context) *Epoch {
	e := &Epoch{children: map[*Epoch]struct{}{}}
	e.ctx, e.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	return e
}

// Child begins an epoch that ends with e at the latest.
func (e *Epoch) Child() *Epoch {
	child := NewEpoch(e.ctx)
	child.parent = e
	e.mu.Lock()
	e.children[child] = struct{}{}
	e.mu.Unlock()
	if e.Ended() {
		child.End(context.Cause(e.ctx))
	}
	return child
}

// End makes the epoch's handles stale, then cancels their contexts with the cause. In that order, a call that was cut
// short can never be acked.
func (e *Epoch) End(cause error) {
	e.phase.Store(ended)
	e.mu.Lock()
	children := e.children
	e.children = map[*Epoch]struct{}{}
	e.mu.Unlock()
	for child := range children {
		child.End(cause)
	}
	e.cancel(cause)
	if e.parent != nil {
		e.parent.mu.Lock()
		delete(e.parent.children, e)
		e.parent.mu.Unlock()
	}
}

// Ended reports whether the epoch is over.
func (e *Epoch) Ended() bool { return e.phase.Load() == ended }

// Context returns a context that is cancelled when the epoch ends.
func (e *Epoch) Context() context.Context { return e.ctx }

func (e *Epoch) root() *Epoch {
	for e.parent != nil {
		e = e.parent
	}
	return e
}

// Handle issues a handle for one record. When it settles, done gets nil for an ack, the reason for a nack, or
// [ErrReleased]. done runs on the settling goroutine and must not block. A record whose handle never settles, as when
// a call is abandoned, must be delivered again too.
func (e *Epoch) Handle(origin Origin, done func(outcome error)) *Handle {
	s := &single{from: origin, done: done}
	s.fill(e, 1, waiting)
	s.owner = s
	return s.At(0)
}

type single struct {
	Block
	from Origin
	done func(error)
}

func (s *single) origin(*Handle) Origin { return s.from }
func (s *single) nacked(*Handle)        {}
func (s *single) finish(outcome error)  { s.done(outcome) }
