package bench

import (
	"context"
	"testing"

	"github.com/destel/rill"

	"github.com/weir/weir/stream"
)

// pingPong sends the next of n items only when the last has come out, tripled.
func pingPong(b *testing.B, name string, n int, run func(in <-chan int, out chan<- int) error) contender {
	return summing(b, name, 3*n, func(sum *int) error {
		in, out, result := make(chan int), make(chan int), make(chan error)
		go func() { result <- run(in, out) }()
		for range n {
			in <- 1
			*sum += <-out
		}
		close(in)
		return <-result
	})
}

func pingPongWeir(b *testing.B, n int, operators func(ints) ints) contender {
	return pingPong(b, "weir", n, func(in <-chan int, out chan<- int) error {
		send := func(_ context.Context, v int) error { out <- v; return nil }
		return stream.ForEach(operators(stream.FromChan(in)), send).Run(context.Background())
	})
}

// BenchmarkOneAtATime has no backlog for an ordered map of 8 workers.
func BenchmarkOneAtATime(b *testing.B) {
	n := scaled(200_000)
	compare(b, n, 0,
		pingPongWeir(b, n, func(s ints) ints { return stream.MapOrdered(s, poolSize, triple) }),
		pingPong(b, "rill", n, func(in <-chan int, out chan<- int) error {
			tripled := rill.OrderedMap(rill.FromChan(in, nil), poolSize, func(v int) (int, error) { return 3 * v, nil })
			return rill.ForEach(tripled, 1, func(v int) error { out <- v; return nil })
		}))
}

// BenchmarkLone does the same for each way in which an operator can hand a value on.
func BenchmarkLone(b *testing.B) {
	n := scaled(100_000)
	mapped := func(in <-chan int) <-chan int { return stage(in, tripled) }
	twice := func(in <-chan int) <-chan int { return stage(mapped(in), forward) }
	for _, row := range []struct {
		name   string
		byHand func(<-chan int) <-chan int
		weir   func(ints) ints
	}{
		{"Map", mapped, func(s ints) ints { return stream.Map(s, triple) }},
		{"Buffer", mapped, func(s ints) ints { return stream.Buffer(stream.Map(s, triple), buffer) }},
		{"Transform", twice, func(s ints) ints { return stream.Transform(stream.Map(s, triple), openForwarder) }},
		{
			"MapByKey",
			func(in <-chan int) <-chan int { return gather(deal(in, thousandKeys), tripled) },
			func(s ints) ints { return stream.MapByKey(s, poolSize, thousandKeys, triple) },
		},
		{
			"Batch",
			func(in <-chan int) <-chan int { return stage(batchByHand(mapped(in), 1, one), forwardAll) },
			func(s ints) ints { return stream.Flatten(stream.Batch(stream.Map(s, triple), 1, longWait)) },
		},
	} {
		b.Run(row.name, func(b *testing.B) {
			compare(b, n, 0, pingPong(b, "channels", n, func(in <-chan int, out chan<- int) error {
				for v := range row.byHand(in) {
					out <- v
				}
				return nil
			}), pingPongWeir(b, n, row.weir))
		})
	}
}
