package rx

import (
	"context"
	"sync/atomic"

	"github.com/reactivex/rxgo/v2"

	"github.com/weir/weir/health"
	"github.com/weir/weir/stream"
)

// An Observable is a stream as an rxgo.Observable. It is also a [health.Reporter].
type Observable struct {
	rxgo.Observable
	latest atomic.Pointer[stream.Pipeline]
}

// Snapshot returns the state of the latest observation's pipeline.
func (o *Observable) Snapshot() health.Snapshot { return o.latest.Load().Snapshot() }

// To returns a cold Observable of stream.Message[T] items, in order. Each observation runs a pipeline with the options,
// and completes when Run has returned, so after the last commit. Run's error, if any, is the last item.
//
// Cancelling ctx drains the pipeline: go on observing, and settling, until completion. Cancelling the observation's own
// context (rxgo.WithContext) says that the observer has gone, and aborts the pipeline. RxGo does not tell a source when
// Take or an error has ended a chain, so always give the observation a context, and cancel it afterwards.
func To[T any](ctx context.Context, s stream.Stream[T], opts ...stream.Option) *Observable {
	o := &Observable{}
	o.latest.Store(stream.To(s, stream.Discard[T](), opts...)) // never run: it reports the idle state
	o.Observable = rxgo.Defer([]rxgo.Producer{func(observation context.Context, items chan<- rxgo.Item) {
		p := stream.To(s, sendTo[T](items), opts...)
		o.latest.Store(p)
		if err := run(ctx, observation, p); err != nil {
			rxgo.Error(err).SendContext(observation, items)
		}
	}})
	return o
}

func sendTo[T any](items chan<- rxgo.Item) stream.Sink[T] {
	// A message's context ends only with its epoch, and the pipeline then releases the message itself.
	return stream.Manual(func(m stream.Message[T]) { rxgo.Of(m).SendContext(m.Context(), items) }, stream.Name("rx"))
}

func run(ctx, observation context.Context, p *stream.Pipeline) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Abort does nothing before Run has begun; the cancelled context then keeps it from starting.
	defer context.AfterFunc(observation, func() { cancel(); p.Abort() })()
	return p.Run(ctx)
}
