package stream

import (
	"context"
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/ack"
)

// A stage is one operator, source or sink in one run. Every call into user code begins with ask, begin or try.
type stage struct {
	settings
	retries
	run      *run
	id       uint64
	upstream []*stage
	failures *queue[*Failure] // nil to stop
	// unwatched is true for a sink that waits on a broker, not on user code.
	unwatched bool
	// plain is true if a call needs no rate limit, deadline or interceptor.
	plain       bool
	interceptor Interceptor
	// detour is true unless the stage is plain, goes on, and has no streak of failures.
	detour atomic.Bool
	// reading is true while a source's Read runs.
	reading atomic.Bool

	// A halted stage starts nothing more, and releases what reaches it.
	halted       atomic.Bool
	haltsOnDrain bool
	ctx          context.Context // ends when the stage halts
	cancel       context.CancelFunc
	// finishing is true if a halt for a drain spares the values that are being retried. An ordered stage with effects
	// needs that: to give one up, it must give up the finished calls behind it too.
	finishing atomic.Bool

	// sweep, if set, lets go of what the stage holds in vain. It runs when the stage halts, and at each look by the
	// watchdog.
	sweep func()

	tally tally
	_     [64]byte // other goroutines read the fields above
	meter meter    // unless the stage has workers
}

func newStage(in flow, k kind, opts []Option) *stage {
	r := in.run
	s := &stage{settings: r.defaults, run: r, upstream: in.upstream, haltsOnDrain: in.droppable}
	s.name, s.pure = r.uniqueName(k.name), k.pure
	if k.sink {
		opts = append(slices.Clip(r.sinkOptions), opts...)
		if !r.inPolicy {
			r.Sinks = append(r.Sinks, k.name)
		}
	}
	for _, opt := range opts {
		if opt.apply == nil || opt.reach == onlyPipeline {
			s.refuse("an option is the zero value, or is for a whole pipeline; give Intercept, Drain, Budget, Logger and MaxAgeSinceReceipt to To")
		} else if err := opt.apply(&s.settings); err != nil {
			s.refuse("%v", err)
		}
	}
	if k.missing {
		s.refuse("a function is nil")
	}
	if k.noCall && (s.limiter != nil || s.timeout > 0 || s.backoff.Attempts > 1) {
		s.refuse("it makes no call that Retry, Timeout or RateLimit could apply to; give the option to the stage that does")
	}
	if r.stages = append(r.stages, s); len(r.stages) == math.MaxUint16 {
		s.refuse("a pipeline has room for %d stages", math.MaxUint16-1)
	}
	if s.intercept != nil && !k.noCall {
		s.check(func() error { s.interceptor = s.intercept(r.ctx, StageInfo{s.name, !in.intercepted}); return nil })
	}
	s.plain = k.noCall || s.limiter == nil && s.timeout == 0 && !s.nackOverdue && s.interceptor == nil
	s.tally.workers, s.tally.meters, s.tally.backlogs = 1, []*meter{&s.meter}, slices.Clip(in.backlogs)
	s.id = uint64(len(r.stages))
	s.reroute()
	s.ctx, s.cancel = context.WithCancel(r.ctx)
	s.failures = r.failureQueue(s)
	return s
}

func (s *stage) refuse(format string, args ...any) {
	s.run.refuse("stage %q: %s", s.name, fmt.Sprintf(format, args...))
}

func (s *stage) halt() {
	if s.finishing.Swap(false) && s.halted.Load() {
		s.tidy()
	}
	s.haltForDrain()
}

func (s *stage) haltForDrain() {
	s.mu.Lock()
	s.detour.Store(true)
	already := s.halted.Swap(true)
	s.mu.Unlock()
	if !already {
		s.cancel()
		s.tidy()
	}
}

// reroute brings detour up to date. The caller holds mu.
func (s *stage) reroute() { s.detour.Store(!s.plain || s.halted.Load() || s.streak.Load() != 0) }

// haltWithUpstream halts the stage, and all that would only feed it.
func (s *stage) haltWithUpstream() {
	s.halt()
	for _, up := range s.upstream {
		up.halt()
	}
}

func (s *stage) tidy() {
	s.endVainBackoffs()
	if s.sweep != nil {
		s.sweep()
	}
}

// wants reports whether the stage would still work on the value.
func (s *stage) wants(h *ack.Handle) bool { return !s.halted.Load() && h.Live() }

// wantsAgain is like wants, for a value that has had an attempt.
func (s *stage) wantsAgain(h *ack.Handle) bool { return s.wants(h) || s.finishing.Load() && h.Live() }

// accept is like wants, and releases a value that the stage does not.
func (s *stage) accept(h *ack.Handle) bool {
	if !s.halted.Load() && h.Live() {
		return true
	}
	h.Release()
	return false
}

// admit waits for the rate limit and starts the record, or releases it and reports false.
func (s *stage) admit(w *watch, h *ack.Handle) bool {
	if s.limiter != nil && s.wants(h) {
		s.awaitLimiter(s.ctx, w)
	}
	if s.pure {
		return s.accept(h)
	}
	if !s.halted.Load() && h.Start() {
		return true
	}
	h.Release()
	return false
}

// admitAttempt is like admit, for a value that may have had an attempt.
func (s *stage) admitAttempt(w *watch, h *ack.Handle, r *retry) bool {
	if r != nil && s.limiter != nil && s.finishing.Load() {
		s.awaitLimiter(h.Context(s.run.ctx), w)
	}
	return r != nil && s.finishing.Load() && h.Live() || s.admit(w, h)
}

func (s *stage) awaitLimiter(ctx context.Context, w *watch) {
	w.leave()
	defer s.run.Wait()()
	if err := protect(func() error { return s.limiter.Wait(ctx) }); err != nil && ctx.Err() == nil {
		s.haltWithUpstream()
		s.run.fail(fmt.Errorf("stream: stage %q: rate limit: %w", s.name, err))
	}
}

// protect turns a panic outside any record's call into an error.
func protect(fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{Value: value, Stack: debug.Stack()}
		}
	}()
	return fn()
}

// check runs a source's or a sink's own check of its configuration.
func (s *stage) check(fn func() error) {
	if err := protect(fn); err != nil {
		s.run.note(fmt.Errorf("%w: stage %q: %w", ErrConfig, s.name, err))
	}
}
