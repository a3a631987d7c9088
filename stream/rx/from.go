package rx

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/reactivex/rxgo/v2"

	"github.com/weir/weir/internal/chans"
	"github.com/weir/weir/stream"
)

// From returns the stream of an Observable's values, in order, which completes when the Observable does. An error
// item, or a value that is not a T, stops the pipeline. A drain finishes every value that was received.
//
// Each run observes the Observable, with a context that is cancelled when the run takes no more. An Observable that
// starts when it is made, such as one from rxgo.Create or rxgo.Interval, does not see that context: give it its own.
func From[T any](observable rxgo.Iterable) stream.Stream[T] {
	read := stream.ReadFunc[T](func(ctx context.Context, out *stream.Emitter[T]) error { return receive(ctx, observable, out) })
	return stream.From(stream.SourceSpec[T]{
		Name: "observable", Traits: stream.Traits{Finite: true},
		Prepare: func(context.Context) (func(context.Context) (stream.Reader[T], error), error) {
			if observable == nil {
				return nil, errors.New("the Observable given to rx.From is nil")
			}
			return func(context.Context) (stream.Reader[T], error) { return read, nil }, nil
		},
	})
}

func receive[T any](ctx context.Context, observable rxgo.Iterable, out *stream.Emitter[T]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	items := observable.Observe(rxgo.WithContext(ctx))
	for done := ctx.Done(); !chans.Closed(done); {
		item, ok := chans.Receive(items, done)
		if !ok {
			break
		}
		v, err := value[T](item)
		if err != nil {
			return err
		}
		out.Emit(v, nil)
	}
	return nil
}

func value[T any](item rxgo.Item) (T, error) {
	v, ok := item.V.(T)
	nilInterface := item.V == nil && any(v) == nil // a fit value if T is an interface, though the assertion fails
	if item.E != nil || ok || nilInterface {
		return v, item.E
	}
	return v, fmt.Errorf("rx: an item is of type %T, not %v", item.V, reflect.TypeFor[T]())
}
