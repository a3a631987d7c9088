package ack

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Context returns the context for work on the value: it is cancelled when the value's epoch ends, and [FromContext]
// finds h in it. It costs no allocation. A nil handle has none, and returns otherwise.
func (h *Handle) Context(otherwise context.Context) context.Context {
	if h == nil {
		return otherwise
	}
	return (*handleContext)(h)
}

// FromContext returns the handle that ctx was made for, or nil.
func FromContext(ctx context.Context) *Handle {
	if c, ok := ctx.(*handleContext); ok {
		return (*Handle)(c)
	}
	h, _ := ctx.Value(handleKey{}).(*Handle)
	return h
}

type handleKey struct{}

// A handleContext is the handle itself, so it stays true if a call keeps it. One mutable context per worker would be
// as cheap, but would name the wrong record to any goroutine that outlives its call.
type handleContext Handle

func (*handleContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (c *handleContext) Done() <-chan struct{}     { return c.block.context().Done() }
func (c *handleContext) Err() error                { return c.block.context().Err() }

// String keeps a printed context from showing the records behind it.
func (c *handleContext) String() string { return "ack.Handle(" + (*Handle)(c).Origin().String() + ")" }

func (c *handleContext) Value(key any) any {
	if key == (handleKey{}) {
		return (*Handle)(c)
	}
	return c.block.context().Value(key)
}

func (b *Block) context() context.Context {
	if b.span == nil {
		return b.epoch.ctx
	}
	b.span.once.Do(b.span.watch)
	return b.span.ctx
}

// A span is the context of a join of several epochs, which ends with the last of them. It is made when first used.
type span struct {
	join   *Block
	once   sync.Once
	ctx    context.Context
	cancel context.CancelCauseFunc
	stops  []func() bool
}

func (s *span) watch() {
	s.ctx, s.cancel = context.WithCancelCause(context.WithoutCancel(s.join.epoch.ctx))
	epochs := map[*Epoch]bool{}
	for source := range s.join.At(0).Sources() {
		epochs[source.block.epoch] = true
	}
	var left atomic.Int64
	left.Store(int64(len(epochs)))
	for e := range epochs {
		ended := func() {
			if left.Add(-1) == 0 {
				s.cancel(context.Cause(e.ctx))
			}
		}
		if e.ctx.Err() != nil {
			ended()
		} else {
			s.stops = append(s.stops, context.AfterFunc(e.ctx, ended))
		}
	}
}

// unwatch keeps the epochs from holding on to a join that has settled.
func (b *Block) unwatch() {
	if b.span == nil || b.span.join != b {
		return
	}
	b.span.once.Do(func() { b.span.ctx = b.epoch.ctx })
	for _, stop := range b.span.stops {
		stop()
	}
}
