package bench

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/stream"
)

// origin compares a source with a goroutine that sends the values on a channel.
func origin(b *testing.B, weir func([]int) ints) {
	values := million()
	versus(b, len(values), total(values),
		func(sum *int) { drain(feed(values), sum) },
		func(sum *int) error { return runSum(weir(values), sum) })
}

func BenchmarkFromSlice(b *testing.B) { origin(b, stream.FromSlice[int]) }

func BenchmarkFromChan(b *testing.B) {
	origin(b, func(values []int) ints { return stream.FromChan(feed(values)) })
}

func BenchmarkFromSeq(b *testing.B) {
	origin(b, func(values []int) ints { return stream.FromSeq(slices.Values(values)) })
}

func BenchmarkFrom(b *testing.B) {
	origin(b, func(values []int) ints {
		read := stream.ReadFunc[int](func(_ context.Context, out *stream.Emitter[int]) error {
			for _, v := range values {
				out.Emit(v, nil)
			}
			return nil
		})
		return stream.From(stream.SourceSpec[int]{Open: func(context.Context) (stream.Reader[int], error) { return read, nil }})
	})
}

func BenchmarkTick(b *testing.B) {
	n := scaled(1_000_000)
	versus(b, n, n,
		func(sum *int) {
			ticker := time.NewTicker(time.Nanosecond)
			defer ticker.Stop()
			for ; *sum < n; *sum++ {
				<-ticker.C
			}
		},
		func(sum *int) error {
			count := func(context.Context, time.Time) error { *sum++; return nil }
			return stream.ForEach(stream.Take(stream.Tick(time.Nanosecond), n), count).Run(context.Background())
		})
}

func runInto(values []int, sink stream.Sink[int]) error {
	return stream.To(stream.FromSlice(values), sink).Run(context.Background())
}

// ending compares a way to consume the values with a loop over a channel.
func ending(b *testing.B, weir func(values []int, sum *int) error) {
	values := million()
	versus(b, len(values), total(values),
		func(sum *int) { drain(feed(values), sum) },
		func(sum *int) error { return weir(values, sum) })
}

func BenchmarkEach(b *testing.B) {
	ending(b, func(values []int, sum *int) error { return runInto(values, stream.Each(addTo(sum))) })
}

// A Tap before the sink makes the sum.
func BenchmarkDiscard(b *testing.B) {
	ending(b, func(values []int, sum *int) error {
		return stream.To(stream.Tap(stream.FromSlice(values), addTo(sum)), stream.Discard[int]()).Run(context.Background())
	})
}

func BenchmarkValues(b *testing.B) {
	ending(b, func(values []int, sum *int) error {
		for v, err := range stream.Values(context.Background(), stream.FromSlice(values)) {
			if err != nil {
				return err
			}
			*sum += v
		}
		return nil
	})
}

func BenchmarkManual(b *testing.B) {
	ending(b, func(values []int, sum *int) error {
		return runInto(values, stream.Manual(func(m stream.Message[int]) {
			if m.Ack() == nil {
				*sum += m.Value
			}
		}))
	})
}

// By hand, an ack counts a WaitGroup down. The last contender is a channel with no acks.
func BenchmarkToChan(b *testing.B) {
	type message struct {
		value int
		open  *sync.WaitGroup
	}
	values := million()
	compare(b, len(values), 0,
		summing(b, "channels", total(values), func(sum *int) error {
			for m := range produce(func(out chan<- message) {
				var open sync.WaitGroup
				for _, v := range values {
					open.Add(1)
					out <- message{v, &open}
				}
				open.Wait()
			}) {
				*sum += m.value
				m.open.Done()
			}
			return nil
		}),
		summing(b, "weir", total(values), func(sum *int) error {
			messages, result := make(chan stream.Message[int], buffer), make(chan error)
			go func() { result <- runInto(values, stream.ToChan(messages)) }()
			for m := range messages {
				if m.Ack() == nil {
					*sum += m.Value
				}
			}
			return <-result
		}),
		summing(b, "channels-no-acks", total(values), func(sum *int) error { drain(feed(values), sum); return nil }))
}

type idleWriter struct{}

func (idleWriter) Flush(context.Context) error { return nil }
func (idleWriter) Close(context.Context) error { return nil }

// An adder is a sink of the user's own.
type adder struct {
	idleWriter
	sum *int
}

func (a adder) Write(_ context.Context, m stream.Message[int]) error {
	*a.sum += m.Value
	return m.Ack()
}

func BenchmarkNewSink(b *testing.B) {
	ending(b, func(values []int, sum *int) error {
		open := func(context.Context) (stream.Writer[int], error) { return adder{sum: sum}, nil }
		return runInto(values, stream.NewSink(stream.SinkSpec[int]{Open: open}))
	})
}

func BenchmarkCollect(b *testing.B) {
	values := million()
	versus(b, len(values), total(values),
		func(sum *int) {
			var all []int
			for v := range feed(values) {
				all = append(all, v)
			}
			*sum = total(all)
		},
		func(sum *int) error {
			all, err := stream.Collect(context.Background(), stream.FromSlice(values))
			*sum = total(all)
			return err
		})
}

// fork has send share the values out between two goroutines that add them up.
func fork(values []int, send func(v int, left, right chan<- int)) int {
	left, right := make(chan int, buffer), make(chan int, buffer)
	leftSum, rightSum := 0, 0
	var sinks sync.WaitGroup
	sinks.Go(func() { sum := 0; drain(left, &sum); leftSum = sum })
	sinks.Go(func() { sum := 0; drain(right, &sum); rightSum = sum })
	for v := range feed(values) {
		send(v, left, right)
	}
	close(left)
	close(right)
	sinks.Wait()
	return leftSum + rightSum
}

func BenchmarkBroadcast(b *testing.B) {
	values := million()
	versus(b, len(values), 2*total(values),
		func(sum *int) { *sum = fork(values, func(v int, left, right chan<- int) { left <- v; right <- v }) },
		func(sum *int) error {
			return runInto(values, stream.Broadcast(stream.Each(addTo(sum)), stream.Each(addTo(sum))))
		})
}

func BenchmarkRoute(b *testing.B) {
	values := million()
	versus(b, len(values), total(values),
		func(sum *int) {
			*sum = fork(values, func(v int, left, right chan<- int) {
				if even(v) {
					left <- v
				} else {
					right <- v
				}
			})
		},
		func(sum *int) error {
			return runInto(values, stream.Route(even, stream.Each(addTo(sum)), stream.Each(addTo(sum))))
		})
}
