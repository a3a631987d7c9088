package stream

import (
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/chans"
)

// ask calls a function that has no effects and cannot fail. If it reports false, the value has been dealt with. A panic
// is left to the outlet.
func ask[T, U any](s *stage, w *watch, fn func(T) U, v T, h *ack.Handle) (u U, ok bool) {
	if !s.accept(h) {
		return u, false
	}
	w.enter(s, h)
	return fn(v), true
}

// begin is the fast path of a first attempt. If it reports true, make the call, leave a panic to the outlet, and give an
// error to persist. If not, give persist errNotTried.
func (s *stage) begin(w *watch, h *ack.Handle) bool {
	if !s.isQuick() || s.pure && !h.Live() || !s.pure && !h.Start() {
		return false
	}
	s.meter.calls++
	if !w.take(h) || !w.isMarked(s, h) { // enter, without the call
		w.setStage(s.id)
	}
	return true
}

// isQuick reports whether the next call needs nothing but its mark.
func (s *stage) isQuick() bool { return !s.detour.Load() && !s.meter.isDue() }

// beginUntracked is begin for a value with no handle. It is small enough to be inlined, so ask it first.
func (s *stage) beginUntracked(w *watch, h *ack.Handle) bool {
	if h != nil || w.ownHandle != nil || !s.isQuick() {
		return false
	}
	s.meter.calls++
	w.word.Store(uint64(s.meter.calls)<<16 | s.id)
	return true
}

var (
	errNotTried = errors.New("stream: not tried")
	// errCrashed is what try returns after a panic, which it has reported.
	errCrashed = errors.New("stream: crashed")
	errGoexit  = errors.New("runtime.Goexit was called")
)

// try makes one attempt at a call. With no meter, the call is not one for a value, and is not counted or intercepted.
func try[T, U any](s *stage, w *watch, m *meter, fn func(context.Context, T) (U, error), v T, h *ack.Handle) (u U, err error) {
	returned := false
	defer func() {
		if !returned {
			s.crashed(h, recover())
			err = errCrashed
		}
	}()
	ctx := h.Context(s.run.ctx)
	if !w.take(h) || !w.isMarked(s, h) { // enter, without the call
		w.setStage(s.id)
	}
	if s.plain && m != nil && m.skip() {
		u, err = fn(ctx, v)
	} else {
		u, err = observe(ctx, s, w, m, fn, v)
	}
	returned = true
	return u, err
}

func withDeadline[T, U any](ctx context.Context, s *stage, fn func(context.Context, T) (U, error), v T) (U, error) {
	limit, expires := s.timeout, s.nackOverdue && s.maxAge > 0 && (s.timeout == 0 || s.maxAge <= s.timeout)
	if expires {
		limit = s.maxAge
	}
	if limit == 0 {
		return fn(ctx, v)
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	u, err := fn(ctx, v)
	if err != nil && expires && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = errors.Join(s.overdue(ack.FromContext(ctx), time.Since(began)), err)
	}
	return u, err
}

// persist goes on from the result of a first attempt, waiting out each backoff in place. If it reports false, the value
// has been dealt with.
func persist[T, U any](s *stage, w *watch, fn func(context.Context, T) (U, error), v T, h *ack.Handle, err error) (u U, ok bool) {
	var r *retry
	for err != nil {
		if err != errNotTried { //nolint:errorlint // it is never wrapped
			if r = s.failed(w, h, err, r); r == nil {
				return u, false
			}
			s.sleep(w, r)
		}
		if !s.admit(w, h) {
			s.forget(r)
			return u, false
		}
		u, err = try(s, w, &s.meter, fn, v, h)
	}
	s.succeeded(r)
	return u, true
}

// call makes all the attempts at a call.
func call[T, U any](s *stage, w *watch, fn func(context.Context, T) (U, error), v T, h *ack.Handle) (U, bool) {
	return persist(s, w, fn, v, h, errNotTried)
}

// crashed stops the pipeline for a call that did not return.
func (s *stage) crashed(h *ack.Handle, value any) {
	exited := value == nil
	if exited && chans.Closed(s.run.aborted) { // an outlet further up the stack sees it too
		return
	}
	if exited {
		value = errGoexit
	}
	s.tally.failed.Add(1)
	s.stop(h, newFailure(s, h, &PanicError{Value: value, Stack: debug.Stack()}, 1))
	if exited { // this goroutine is ending, so a drain would wait in vain
		s.run.abort()
	}
}
