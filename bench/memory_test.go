package bench

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/destel/rill"
	"github.com/reactivex/rxgo/v2"
	"github.com/samber/ro"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
)

// buffer is the capacity of every peer's channels.
const buffer = 256

func numbers(n int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = i
	}
	return values
}

// summing returns a contender that must come to the given sum.
func summing(b *testing.B, name string, want int, run func(sum *int) error) contender {
	return contender{name, func(m *meter) {
		sum := 0
		m.start()
		err := run(&sum)
		m.stop()
		require.NoError(b, err)
		require.Equal(b, want, sum, name)
	}}
}

func addTo(sum *int) func(context.Context, int) error {
	return func(_ context.Context, v int) error { *sum += v; return nil }
}

func triple(_ context.Context, v int) (int, error)    { return 3 * v, nil }
func increment(_ context.Context, v int) (int, error) { return v + 1, nil }
func even(v int) bool                                 { return v%2 == 0 }

func feed(values []int) <-chan int {
	out := make(chan int, buffer)
	go func() {
		defer close(out)
		for _, v := range values {
			out <- v
		}
	}()
	return out
}

func stage[T, U any](in <-chan T, fn func(T, chan<- U)) <-chan U {
	out := make(chan U, buffer)
	go func() {
		defer close(out)
		for v := range in {
			fn(v, out)
		}
	}()
	return out
}

func observable(values []int) rxgo.Observable {
	return rxgo.Defer([]rxgo.Producer{func(_ context.Context, next chan<- rxgo.Item) {
		for _, v := range values {
			next <- rxgo.Of(v)
		}
	}}, rxgo.WithBufferedChannel(buffer))
}

func subscribe[T any](o ro.Observable[T], next func(T)) (err error) {
	o.Subscribe(ro.NewObserver(next, func(e error) { err = e }, func() {})).Wait()
	return err
}

func BenchmarkMapFilterMapSum(b *testing.B) {
	values, want, buffered := numbers(scaled(2_000_000)), 0, rxgo.WithBufferedChannel(buffer)
	for _, v := range values {
		if even(3 * v) {
			want += 3*v + 1
		}
	}
	compare(b, len(values), 0,
		summing(b, "weir", want, func(sum *int) error {
			s := stream.Map(stream.Filter(stream.Map(stream.FromSlice(values), triple), even), increment)
			return stream.ForEach(s, addTo(sum)).Run(context.Background())
		}),
		summing(b, "ro", want, func(sum *int) error {
			o := ro.Pipe3(ro.FromSlice(values), ro.Map(func(v int) int { return 3 * v }), ro.Filter(even), ro.Map(func(v int) int { return v + 1 }))
			return subscribe(o, func(v int) { *sum += v })
		}),
		summing(b, "channels", want, func(sum *int) error {
			tripled := stage(feed(values), func(v int, out chan<- int) { out <- 3 * v })
			kept := stage(tripled, func(v int, out chan<- int) {
				if even(v) {
					out <- v
				}
			})
			for v := range stage(kept, func(v int, out chan<- int) { out <- v + 1 }) {
				*sum += v
			}
			return nil
		}),
		summing(b, "rill", want, func(sum *int) error {
			tripled := rill.Map(rill.FromSlice(values, nil), 1, func(v int) (int, error) { return 3 * v, nil })
			kept := rill.Filter(tripled, 1, func(v int) (bool, error) { return even(v), nil })
			return rill.ForEach(rill.Map(kept, 1, func(v int) (int, error) { return v + 1, nil }), 1, func(v int) error { *sum += v; return nil })
		}),
		summing(b, "rxgo", want, func(sum *int) error {
			o := observable(values).Map(func(_ context.Context, v any) (any, error) { return 3 * v.(int), nil }, buffered).
				Filter(func(v any) bool { return even(v.(int)) }, buffered).
				Map(func(_ context.Context, v any) (any, error) { return v.(int) + 1, nil }, buffered)
			for item := range o.Observe() {
				*sum += item.V.(int)
			}
			return nil
		}))
}

// inOrder adds a value to a sum that is right only if the values come in order.
func inOrder(sum *int, v int) { *sum = *sum*31 + v }

func BenchmarkOrderedMap(b *testing.B) {
	const workers = 8
	values, want := numbers(scaled(2_000_000)), 0
	for _, v := range values {
		inOrder(&want, 3*v)
	}
	compare(b, len(values), 0,
		summing(b, "weir", want, func(sum *int) error {
			s := stream.MapOrdered(stream.FromSlice(values), workers, triple)
			return stream.ForEach(s, func(_ context.Context, v int) error { inOrder(sum, v); return nil }).Run(context.Background())
		}),
		// Values are dealt to the workers in turn, and collected in the same turn.
		summing(b, "channels", want, func(sum *int) error {
			var dealer sync.WaitGroup
			defer dealer.Wait()
			var ins [workers]chan int
			var outs [workers]<-chan int
			for i := range ins {
				ins[i] = make(chan int, buffer)
				outs[i] = stage(ins[i], func(v int, out chan<- int) { out <- 3 * v })
			}
			dealer.Go(func() {
				for i, v := range values {
					ins[i%workers] <- v
				}
				for _, in := range ins {
					close(in)
				}
			})
			for i := range values {
				inOrder(sum, <-outs[i%workers])
			}
			return nil
		}),
		summing(b, "rill", want, func(sum *int) error {
			tripled := rill.OrderedMap(rill.FromSlice(values, nil), workers, func(v int) (int, error) { return 3 * v, nil })
			return rill.ForEach(tripled, 1, func(v int) error { inOrder(sum, v); return nil })
		}))
}

func BenchmarkBatchOf100(b *testing.B) {
	const size = 100
	values := numbers(scaled(4_000_000))
	compare(b, len(values), 0,
		summing(b, "weir", len(values), func(sum *int) error {
			s := stream.Batch(stream.FromSlice(values), size, time.Second)
			return stream.ForEach(s, func(_ context.Context, batch []int) error { *sum += len(batch); return nil }).Run(context.Background())
		}),
		summing(b, "ro", len(values), func(sum *int) error {
			return subscribe(ro.Pipe1(ro.FromSlice(values), ro.BufferWithTimeOrCount[int](size, time.Second)), func(batch []int) { *sum += len(batch) })
		}),
		summing(b, "rill", len(values), func(sum *int) error {
			return rill.ForEach(rill.Batch(rill.FromSlice(values, nil), size, time.Second), 1, func(batch []int) error { *sum += len(batch); return nil })
		}),
		summing(b, "rxgo", len(values), func(sum *int) error {
			for item := range observable(values).BufferWithCount(size, rxgo.WithBufferedChannel(buffer)).Observe() {
				*sum += len(item.V.([]any))
			}
			return nil
		}))
}
