package stream

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/chans"
)

// A SourceSpec describes a source to [From].
type SourceSpec[T any] struct {
	// Name is the name of the source's stage.
	Name string
	Traits
	// FinishOnDrain makes a stop finish every value that was emitted, though the source could deliver it again. It is
	// for a source whose redeliveries have a price.
	FinishOnDrain bool
	// Open prepares one run. Its context ends when the pipeline has opened.
	Open func(context.Context) (Reader[T], error)
	// Prepare, if set, stands in for Open: it checks the configuration before anything is opened, with no I/O, and
	// returns the Open for that run.
	Prepare func(context.Context) (open func(context.Context) (Reader[T], error), err error)
}

// A Reader is an open source.
type Reader[T any] interface {
	// Read emits values until the source is exhausted or ctx is cancelled. An error stops the pipeline, unless ctx was
	// cancelled first.
	Read(ctx context.Context, out *Emitter[T]) error
	// Close is called last, once no more handles will be acked. It is the place for a final commit.
	Close(context.Context) error
}

// ReadFunc is a Reader with nothing to close.
type ReadFunc[T any] func(context.Context, *Emitter[T]) error

// Read calls f.
func (f ReadFunc[T]) Read(ctx context.Context, out *Emitter[T]) error { return f(ctx, out) }

// Close does nothing.
func (ReadFunc[T]) Close(context.Context) error { return nil }

// An Emitter takes a source's values into the pipeline. Use it from one goroutine at a time, and only during Read.
type Emitter[T any] struct {
	out   *outlet[T]
	stage *stage
	wait  func() // waitOutOutage
}

// Epoch returns the run's epoch, which issues handles and is the parent for trackers.
func (e *Emitter[T]) Epoch() *ack.Epoch { return e.stage.run.Epoch }

// Emit passes on one value with its handle, which may be nil. It runs the next stages, so it blocks while they are busy.
func (e *Emitter[T]) Emit(v T, h *ack.Handle) {
	if e.stage.run.intake.outages.Load() > 0 {
		e.waitOutOutage()
	}
	e.stage.count(e.out.watch, 1)
	e.out.send(v, h)
	e.out.watch.leave()
}

// EmitAll is like Emit for each value in turn, with the block's handle of the same index, but is cheaper.
func (e *Emitter[T]) EmitAll(values []T, handles *ack.Block) {
	e.stage.count(e.out.watch, len(values))
	e.out.sendAll(values, handles, e.wait)
	e.out.watch.leave()
}

func (e *Emitter[T]) waitOutOutage() {
	e.out.watch.leave()
	e.stage.run.intake.wait(e.stage.ctx.Done())
}

// From returns the stream of a source that you write.
func From[T any](spec SourceSpec[T]) Stream[T] { return from(spec, spec.Redelivers) }

// from is told whether the source's values may be dropped on a stop.
func from[T any](spec SourceSpec[T], droppable bool) Stream[T] {
	return Stream[T]{func(r *run) *outlet[T] {
		f := flow{run: r, Traits: spec.Traits, droppable: droppable && !spec.FinishOnDrain}
		s := newStage(f, kind{name: cmp.Or(spec.Name, "source"), pure: true, noCall: true, missing: spec.Open == nil && spec.Prepare == nil}, nil)
		s.haltsOnDrain, r.volatile = true, r.volatile || !droppable
		r.Sources++
		out := &outlet[T]{flow: f.after(s), watch: r.newWatch()}
		open := spec.Open
		if spec.Prepare != nil {
			s.check(func() (err error) { open, err = spec.Prepare(r.ctx); return err })
		}
		var reader Reader[T]
		r.parts = append(r.parts, part{s.name, func(ctx context.Context) (_ func(context.Context) error, err error) {
			reader, err = open(ctx)
			return func(ctx context.Context) error { return reader.Close(ctx) }, err
		}})
		r.addLane(func() { read(s, reader, out) })
		return out
	}}
}

func read[T any](s *stage, reader Reader[T], out *outlet[T]) {
	defer out.watch.leave()
	if s.run.postponed != nil {
		postponeAcks(out)
	}
	s.reading.Store(true)
	defer func() {
		if s.reading.Swap(false) { // Read neither returned nor panicked
			s.crashed(nil, nil)
		}
	}()
	e := &Emitter[T]{out: out, stage: s}
	e.wait = e.waitOutOutage
	err := protect(func() error { return reader.Read(s.ctx, e) })
	s.reading.Store(false)
	if _, panicked := err.(*PanicError); err != nil && (panicked || !s.halted.Load()) { //nolint:errorlint // protect's own
		s.run.fail(fmt.Errorf("stream: source %q: %w", s.name, err))
	}
	out.end()
}

// generate returns a stream of values that have no handles.
func generate[T any](name string, traits Traits, droppable bool, read ReadFunc[T]) Stream[T] {
	return from(SourceSpec[T]{Name: name, Traits: traits, Open: func(context.Context) (Reader[T], error) { return read, nil }}, droppable)
}

// invalid returns a stream that Run refuses.
func invalid[T any](format string, args ...any) Stream[T] {
	return Stream[T]{func(r *run) *outlet[T] {
		r.refuse(format, args...)
		return &outlet[T]{flow: flow{run: r}}
	}}
}

// FromSlice returns the finite stream of the values, in order.
func FromSlice[T any](values []T) Stream[T] {
	return generate("slice", Traits{Finite: true}, true, func(ctx context.Context, out *Emitter[T]) error {
		for chunk := range slices.Chunk(values, 256) {
			if ctx.Err() != nil {
				break
			}
			out.EmitAll(chunk, nil)
		}
		return nil
	})
}

// FromChan returns the stream of the channel's values, which completes when the channel is closed. A drain finishes
// every value that was received.
func FromChan[T any](values <-chan T) Stream[T] {
	if values == nil {
		return invalid[T]("the channel given to FromChan is nil")
	}
	return generate("chan", Traits{Finite: true}, false, func(ctx context.Context, out *Emitter[T]) error {
		for done := ctx.Done(); !out.stage.halted.Load(); {
			v, ok := chans.Receive(values, done)
			if !ok {
				break
			}
			out.Emit(v, nil)
		}
		return nil
	})
}

// FromSeq returns the finite stream of the iterator's values. A drain finishes every value that was yielded.
func FromSeq[T any](values iter.Seq[T]) Stream[T] {
	if values == nil {
		return invalid[T]("the iterator given to FromSeq is nil")
	}
	return generate("seq", Traits{Finite: true}, false, func(ctx context.Context, out *Emitter[T]) error {
		for v := range values {
			if out.Emit(v, nil); ctx.Err() != nil {
				break
			}
		}
		return nil
	})
}

// Tick returns an endless stream of the time at each interval. Like time.Ticker, it drops ticks while the pipeline
// is busy.
func Tick(interval time.Duration) Stream[time.Time] {
	if interval <= 0 {
		return invalid[time.Time]("the interval of Tick is %v; it must be above 0", interval)
	}
	return generate("tick", Traits{}, true, func(ctx context.Context, out *Emitter[time.Time]) error {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		defer context.AfterFunc(ctx, func() { ticker.Reset(1) })() // a select on both would double the cost
		for now := range ticker.C {
			if out.stage.halted.Load() {
				break
			}
			out.Emit(now, nil)
		}
		return nil
	})
}
