package bench

import (
	"context"
	"slices"
	"testing"

	"golang.org/x/time/rate"

	"github.com/weir/weir/stream"
)

type ints = stream.Stream[int]

func million() []int { return numbers(scaled(1_000_000)) }

func total(values []int) (sum int) {
	for _, v := range values {
		sum += v
	}
	return sum
}

// versus compares a hand-written job with Weir's. Both must come to want.
func versus(b *testing.B, n, want int, byHand func(sum *int), weir func(sum *int) error) {
	compare(b, n, 0, summing(b, "channels", want, func(sum *int) error { byHand(sum); return nil }), summing(b, "weir", want, weir))
}

// operator compares two ways to transform the values, whose results must add up to want.
func operator(b *testing.B, values []int, want int, byHand func(<-chan int) <-chan int, weir func(ints) ints) {
	versus(b, len(values), want,
		func(sum *int) { drain(byHand(feed(values)), sum) },
		func(sum *int) error { return runSum(weir(stream.FromSlice(values)), sum) })
}

func drain(in <-chan int, sum *int) {
	for v := range in {
		*sum += v
	}
}

func runSum(s ints, sum *int) error { return stream.ForEach(s, addTo(sum)).Run(context.Background()) }

// produce runs fn on a goroutine that owns the channel.
func produce[T any](fn func(out chan<- T)) <-chan T {
	out := make(chan T, buffer)
	go func() {
		defer close(out)
		fn(out)
	}()
	return out
}

func forward(v int, out chan<- int) { out <- v }
func tripled(v int, out chan<- int) { out <- 3 * v }
func itself(v int) int              { return v }
func add(sum, v int) (int, error)   { return sum + v, nil }

func BenchmarkMap(b *testing.B) {
	values := million()
	operator(b, values, 3*total(values),
		func(in <-chan int) <-chan int { return stage(in, tripled) },
		func(s ints) ints { return stream.Map(s, triple) })
}

func BenchmarkTap(b *testing.B) {
	values, seen := million(), 0
	operator(b, values, total(values),
		func(in <-chan int) <-chan int { return stage(in, func(v int, out chan<- int) { seen += v; out <- v }) },
		func(s ints) ints { return stream.Tap(s, addTo(&seen)) })
}

func BenchmarkFilter(b *testing.B) {
	values := million()
	operator(b, values, total(values)-total(slices.DeleteFunc(slices.Clone(values), even)),
		func(in <-chan int) <-chan int {
			return stage(in, func(v int, out chan<- int) {
				if even(v) {
					out <- v
				}
			})
		},
		func(s ints) ints { return stream.Filter(s, even) })
}

func forwardAll(values []int, out chan<- int) {
	for _, v := range values {
		out <- v
	}
}

func BenchmarkFlatMap(b *testing.B) {
	values := million()
	twice := func(_ context.Context, v int) ([]int, error) { return []int{v, v}, nil }
	operator(b, values, 2*total(values),
		func(in <-chan int) <-chan int {
			return stage(in, func(v int, out chan<- int) { forwardAll([]int{v, v}, out) })
		},
		func(s ints) ints { return stream.FlatMap(s, twice) })
}

func BenchmarkFlatten(b *testing.B) {
	values := million()
	pages := slices.Collect(slices.Chunk(values, 100))
	versus(b, len(values), total(values),
		func(sum *int) {
			drain(stage(produce(func(out chan<- []int) {
				for _, page := range pages {
					out <- page
				}
			}), forwardAll), sum)
		},
		func(sum *int) error { return runSum(stream.Flatten(stream.FromSlice(pages)), sum) })
}

// while passes values on until keep refuses one, and then lets the producer finish.
func while(in <-chan int, keep func(int) bool) <-chan int {
	return produce(func(out chan<- int) {
		for v := range in {
			if !keep(v) {
				break
			}
			out <- v
		}
		drain(in, new(int))
	})
}

func BenchmarkTake(b *testing.B) {
	values := million()
	n := len(values) - 1
	operator(b, values, total(values[:n]),
		func(in <-chan int) <-chan int {
			left := n
			return while(in, func(int) bool { left--; return left >= 0 })
		},
		func(s ints) ints { return stream.Take(s, n) })
}

func BenchmarkTakeWhile(b *testing.B) {
	values := million()
	keep := func(v int) bool { return v < len(values)-1 }
	operator(b, values, total(values[:len(values)-1]),
		func(in <-chan int) <-chan int { return while(in, keep) },
		func(s ints) ints { return stream.TakeWhile(s, keep) })
}

func BenchmarkSkip(b *testing.B) {
	values := million()
	n := len(values) / 10
	operator(b, values, total(values[n:]),
		func(in <-chan int) <-chan int {
			left := n
			return stage(in, func(v int, out chan<- int) {
				if left--; left < 0 {
					out <- v
				}
			})
		},
		func(s ints) ints { return stream.Skip(s, n) })
}

func BenchmarkDistinct(b *testing.B) {
	const remember = 1024
	values, half := million(), func(v int) int { return v / 2 }
	operator(b, values, total(values)-total(slices.DeleteFunc(slices.Clone(values), even)),
		func(in <-chan int) <-chan int {
			seen, ring, n := map[int]struct{}{}, make([]int, remember), 0
			return stage(in, func(v int, out chan<- int) {
				if _, repeat := seen[half(v)]; repeat {
					return
				}
				if n >= remember {
					delete(seen, ring[n%remember])
				}
				seen[half(v)], ring[n%remember] = struct{}{}, half(v)
				n++
				out <- v
			})
		},
		func(s ints) ints { return stream.Distinct(s, remember, half) })
}

func BenchmarkScan(b *testing.B) {
	values, want, running := million(), 0, 0
	for _, v := range values {
		running += v
		want += running
	}
	operator(b, values, want,
		func(in <-chan int) <-chan int {
			sum := 0
			return stage(in, func(v int, out chan<- int) { sum += v; out <- sum })
		},
		func(s ints) ints { return stream.Scan(s, add) })
}

func BenchmarkReduce(b *testing.B) {
	values := million()
	operator(b, values, total(values),
		func(in <-chan int) <-chan int {
			return produce(func(out chan<- int) { sum := 0; drain(in, &sum); out <- sum })
		},
		func(s ints) ints { return stream.Reduce(s, add) })
}

// A channel is a buffer already, so the hand-written job has no stage.
func BenchmarkBuffer(b *testing.B) {
	values := million()
	operator(b, values, total(values),
		func(in <-chan int) <-chan int { return in },
		func(s ints) ints { return stream.Buffer(s, buffer) })
}

// The limit is never reached, so this is the cost of asking.
func BenchmarkThrottle(b *testing.B) {
	values, limiter := million(), rate.NewLimiter(rate.Inf, 1)
	operator(b, values, total(values),
		func(in <-chan int) <-chan int {
			return stage(in, func(v int, out chan<- int) {
				if limiter.Wait(context.Background()) == nil {
					out <- v
				}
			})
		},
		func(s ints) ints { return stream.Throttle(s, limiter) })
}

// A forwarder is an operator of the user's own.
type forwarder struct {
	idleWriter
	out stream.Output[int, int]
}

func (f forwarder) Write(_ context.Context, m stream.Message[int]) error {
	return f.out.Forward([]stream.Message[int]{m}, m.Value)
}

func openForwarder(_ context.Context, out stream.Output[int, int]) (stream.Writer[int], error) {
	return forwarder{out: out}, nil
}

func BenchmarkTransform(b *testing.B) {
	values := million()
	operator(b, values, total(values),
		func(in <-chan int) <-chan int { return stage(in, forward) },
		func(s ints) ints { return stream.Transform(s, openForwarder) })
}
