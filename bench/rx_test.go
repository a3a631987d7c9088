package bench

import (
	"context"
	"testing"

	"github.com/reactivex/rxgo/v2"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/rx"
)

func BenchmarkRxFrom(b *testing.B) {
	values := million()
	compare(b, len(values), 0,
		summing(b, "rxgo", total(values), func(sum *int) error {
			for item := range observable(values).Observe() {
				*sum += item.V.(int)
			}
			return nil
		}),
		summing(b, "weir", total(values), func(sum *int) error { return runSum(rx.From[int](observable(values)), sum) }))
}

// By hand, the producer watches for cancellation as the adapter does.
func BenchmarkRxTo(b *testing.B) {
	values := million()
	compare(b, len(values), 0,
		summing(b, "rxgo", total(values), func(sum *int) error {
			o := rxgo.Defer([]rxgo.Producer{func(_ context.Context, next chan<- rxgo.Item) {
				for _, v := range values {
					rxgo.Of(v).SendContext(b.Context(), next)
				}
			}})
			for item := range o.Observe() {
				*sum += item.V.(int)
			}
			return nil
		}),
		summing(b, "weir", total(values), func(sum *int) error {
			for item := range rx.To(b.Context(), stream.FromSlice(values)).Observe() {
				if item.E != nil {
					return item.E
				}
				if m := item.V.(stream.Message[int]); m.Ack() == nil {
					*sum += m.Value
				}
			}
			return nil
		}))
}
