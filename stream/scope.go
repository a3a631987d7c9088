package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/host"
)

// Require returns the sink with a check of its stream, which Run makes before it opens anything. An error from the
// check refuses the pipeline.
func Require[T any](sink Sink[T], check func(context.Context, Traits) error) Sink[T] {
	return Sink[T]{func(in *outlet[T]) {
		if err := protect(func() error { return check(in.run.ctx, in.Traits) }); err != nil {
			in.run.note(fmt.Errorf("%w: %w", ErrConfig, err))
		}
		sink.attach(in)
	}}
}

// buildScopes checks the scopes of a run that is otherwise built, and makes them its outermost parts.
func (r *run) buildScopes() {
	for _, scope := range slices.Backward(r.Scopes) { // sinks first, as they may supply what a source lacks
		if r.err() != nil {
			return
		}
		if err := scope.Check(); err != nil {
			r.note(fmt.Errorf("%w: %s: %w", ErrConfig, scope.Name, err))
		}
		if scope.Open != nil {
			r.parts = append(r.parts, part{scope.Name, func(ctx context.Context) (func(context.Context) error, error) {
				return scope.Close, scope.Open(ctx)
			}})
		}
		if scope.Finish != nil {
			r.postponed = new(postponed)
		}
	}
}

// finish lets the scopes end a stream that has completed, then settles the postponed acks. It reports whether all went
// well.
func (r *run) finish(ctx context.Context, completed bool) bool {
	for _, scope := range r.Scopes {
		if completed && r.err() == nil && scope.Finish != nil {
			if err := scope.Finish(ctx); err != nil {
				r.note(err)
			} else {
				r.seal()
			}
		}
	}
	ok := completed && r.err() == nil
	if r.postponed != nil {
		r.postponed.settle(ok)
	}
	return ok
}

// seal makes the run a success, whatever has happened during its commit or happens after: a caller who got an error
// would do the work again.
func (r *run) seal() {
	r.mu.Lock()
	errs := r.errs
	r.errs, r.sealed = nil, true
	r.mu.Unlock()
	r.note(errors.Join(errs...))
}

// postponed keeps one part of each record's handle until the run's outcome is known.
type postponed struct {
	mu      sync.Mutex
	handles []*ack.Handle
}

// postponeAcks holds back the acks of a source that would act on them at once.
func postponeAcks[T any](out *outlet[T]) {
	p, emit := out.run.postponed, out.emit
	out.emitAll = nil
	out.emit = func(v T, h *ack.Handle) {
		if host.CanAckEarly(h) {
			emit(v, h)
		} else if parts, ok := h.Fork(2); ok {
			p.mu.Lock()
			p.handles = append(p.handles, parts.At(1))
			p.mu.Unlock()
			emit(v, parts.At(0))
		}
	}
}

func (p *postponed) settle(ok bool) {
	p.mu.Lock()
	handles := p.handles
	p.handles = nil
	p.mu.Unlock()
	for _, h := range handles {
		if ok {
			done(h)
		} else {
			h.Release()
		}
	}
}
