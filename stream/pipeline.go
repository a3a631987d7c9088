package stream

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/weir/weir/health"
)

var (
	// ErrConfig marks a pipeline that Run refused before it opened anything.
	ErrConfig = errors.New("stream: invalid pipeline")
	// ErrIncomplete is Run's result when a finite stream was stopped before its end, or when the drain limit cut off
	// values that their source cannot deliver again. It is never joined with another error.
	ErrIncomplete = errors.New("stream: stopped before the end of the stream")
	// ErrAbandoned marks the error for a call that ignored its cancelled context, and is still running.
	ErrAbandoned = errors.New("stream: abandoned a call that ignores its context")
)

// A Pipeline is a stream joined to a sink.
type Pipeline struct {
	build   func(*run) Traits
	opts    []Option
	running atomic.Bool
	latest  atomic.Pointer[run]
}

// To returns the pipeline that sends s to the sink.
func To[T any](s Stream[T], sink Sink[T], opts ...Option) *Pipeline {
	return &Pipeline{opts: opts, build: func(r *run) Traits {
		out := s.open(r)
		sink.attach(out)
		return out.Traits
	}}
}

// ForEach is short for [To] with [Each].
func ForEach[T any](s Stream[T], fn func(context.Context, T) error, opts ...Option) *Pipeline {
	return To(s, Each(fn), opts...)
}

// Run checks the pipeline, opens its sinks and sources, and works until the stream completes, a failure stops it, or
// ctx is cancelled. In the last two cases it drains: sources take no more, started work gets until the [Drain] limit,
// and what is done is committed. Run returns nil after completion, and after a drain that was asked for, except as
// [ErrIncomplete] says.
//
// When Run returns, its goroutines have ended, but for calls that it reports with [ErrAbandoned]. A pipeline can be
// run again, though not twice at once.
func (p *Pipeline) Run(ctx context.Context) error {
	if p.running.Swap(true) {
		return errors.New("stream: the pipeline is already running")
	}
	defer p.running.Store(false)
	r := newRun(ctx, p.opts)
	r.traits = p.build(r)
	if len(r.sinkOptions) > 0 && len(r.Sinks) == 0 {
		r.refuse("an option such as Retry that is given to To is for the sink, and this sink takes none; give it to the stage that needs it")
	}
	r.buildPolicies(r.traits)
	r.buildScopes()
	p.latest.Store(r)
	return r.execute(ctx)
}

// Abort stops a running pipeline at once: it cancels the calls in progress, and Run commits what was done before.
func (p *Pipeline) Abort() {
	if r := p.latest.Load(); r != nil {
		r.abort()
	}
}

// Snapshot returns the state of the current run or, after Run has returned, the state that it left. It does no I/O.
func (p *Pipeline) Snapshot() health.Snapshot {
	if r := p.latest.Load(); r != nil {
		return r.snapshot()
	}
	s := defaultSettings()
	for _, opt := range p.opts {
		if opt.reach == itself {
			_ = opt.apply(&s) // Run reports a bad name
		}
	}
	return health.Snapshot{Name: s.name, Phase: health.Idle}
}

// Check returns nil while the pipeline is live, and otherwise why not: see [health.Live].
func (p *Pipeline) Check(context.Context) error { return health.Live(p.Snapshot()) }
