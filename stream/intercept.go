package stream

import (
	"context"
	"errors"
)

var (
	errTwoInterceptors       = errors.New("Intercept is given twice, perhaps as tracing; give one that calls both")
	errPanicked        error = &PanicError{}
)

// An Interceptor surrounds each attempt at a call of one stage, on the goroutine that makes it. A stage with several
// workers uses it from all of them.
type Interceptor interface {
	// Begin returns the context for the call, which must be derived from ctx.
	Begin(ctx context.Context) context.Context
	// End gets the context that Begin returned, and the call's error. After a panic the error is a [*PanicError] with
	// no value.
	End(ctx context.Context, err error)
}

// StageInfo describes a stage to the function given to [Intercept].
type StageInfo struct {
	Name string
	// First is true if a value can reach the stage with no intercepted call before.
	First bool
}

// Intercept puts an [Interceptor] around the calls of each stage whose function can fail; package tracing is made of
// it. forStage is called for each such stage before a run opens, and may return nil. A pipeline can have one.
func Intercept(forStage func(context.Context, StageInfo) Interceptor) Option {
	once := option(onlyPipeline, func(s *settings) { s.intercept = forStage }, forStage != nil, "the function given to Intercept is nil")
	return Option{onlyPipeline, func(s *settings) error {
		if s.intercept != nil {
			return errTwoInterceptors
		}
		return once.apply(s)
	}}
}

// observe makes a call that has to be timed, intercepted or given a deadline.
func observe[T, U any](ctx context.Context, s *stage, w *watch, m *meter, fn func(context.Context, T) (U, error), v T) (u U, err error) {
	if m == nil {
		return withDeadline(ctx, s, fn, v)
	}
	if s.interceptor != nil {
		ctx, err = s.interceptor.Begin(ctx), errPanicked
		w.intercepted = ctx
		defer func() { w.intercepted = nil; s.interceptor.End(ctx, err) }()
	}
	if !m.skip() {
		defer s.tally.endTiming(m, s.tally.startTiming(w, m))
	}
	return withDeadline(ctx, s, fn, v)
}
