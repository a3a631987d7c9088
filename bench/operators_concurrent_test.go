package bench

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/stream"
)

const poolSize = 8

// gather runs fn on a goroutine for each input, with one output for all.
func gather(ins []<-chan int, fn func(int, chan<- int)) <-chan int {
	return produce(func(out chan<- int) {
		var workers sync.WaitGroup
		for _, in := range ins {
			workers.Go(func() {
				for v := range in {
					fn(v, out)
				}
			})
		}
		workers.Wait()
	})
}

// deal sends each value to the one of poolSize channels that its key picks.
func deal(in <-chan int, key func(int) int) []<-chan int {
	lanes, outs := make([]chan int, poolSize), make([]<-chan int, poolSize)
	for i := range lanes {
		lanes[i] = make(chan int, buffer)
		outs[i] = lanes[i]
	}
	go func() {
		for v := range in {
			lanes[key(v)%poolSize] <- v
		}
		for _, lane := range lanes {
			close(lane)
		}
	}()
	return outs
}

func thousandKeys(v int) int { return v % 1000 }

// Values are dealt to the workers in turn, and collected in the same turn.
func BenchmarkMapOrdered(b *testing.B) {
	values := million()
	operator(b, values, 3*total(values),
		func(in <-chan int) <-chan int {
			lanes := deal(in, itself)
			for i, lane := range lanes {
				lanes[i] = stage(lane, tripled)
			}
			return produce(func(out chan<- int) {
				for i := range values {
					out <- <-lanes[i%poolSize]
				}
			})
		},
		func(s ints) ints { return stream.MapOrdered(s, poolSize, triple) })
}

func BenchmarkMapUnordered(b *testing.B) {
	values := million()
	operator(b, values, 3*total(values),
		func(in <-chan int) <-chan int { return gather(slices.Repeat([]<-chan int{in}, poolSize), tripled) },
		func(s ints) ints { return stream.MapUnordered(s, poolSize, triple) })
}

// By hand, keys are hashed to fixed workers, where a slow key would delay others.
func BenchmarkMapByKey(b *testing.B) {
	values := million()
	operator(b, values, 3*total(values),
		func(in <-chan int) <-chan int { return gather(deal(in, thousandKeys), tripled) },
		func(s ints) ints { return stream.MapByKey(s, poolSize, thousandKeys, triple) })
}

func BenchmarkEachByKey(b *testing.B) {
	values := million()
	versus(b, len(values), total(values),
		func(sum *int) {
			sums := make([]int, 1000)
			<-gather(deal(feed(values), thousandKeys), func(v int, _ chan<- int) { sums[thousandKeys(v)] += v })
			*sum = total(sums)
		},
		func(sum *int) error {
			sums := make([]int, 1000)
			defer func() { *sum = total(sums) }()
			return runInto(values, stream.EachByKey(poolSize, thousandKeys, func(_ context.Context, v int) error {
				sums[thousandKeys(v)] += v
				return nil
			}))
		})
}

func BenchmarkMerge(b *testing.B) {
	values := million()
	left, right := values[:len(values)/2], values[len(values)/2:]
	versus(b, len(values), total(values),
		func(sum *int) { drain(gather([]<-chan int{feed(left), feed(right)}, forward), sum) },
		func(sum *int) error {
			return runSum(stream.Merge(stream.FromSlice(left), stream.FromSlice(right)), sum)
		})
}

const (
	batchSize = 100
	longWait  = time.Minute
)

// timed calls add with each value, and flush when the timer that add sets has fired and at the end.
func timed[T any](in <-chan int, add func(int, *time.Timer, chan<- T), flush func(chan<- T)) <-chan T {
	return produce(func(out chan<- T) {
		timer := time.NewTimer(longWait)
		defer timer.Stop()
		for {
			select {
			case v, ok := <-in:
				if !ok {
					flush(out)
					return
				}
				add(v, timer, out)
			case <-timer.C:
				flush(out)
			}
		}
	})
}

func batchByHand(in <-chan int, limit int, size func(int) int) <-chan []int {
	var batch []int
	used := 0
	flush := func(out chan<- []int) {
		if len(batch) > 0 {
			out <- batch
			batch, used = make([]int, 0, len(batch)), 0
		}
	}
	return timed(in, func(v int, timer *time.Timer, out chan<- []int) {
		if used+size(v) > limit {
			flush(out)
		}
		if len(batch) == 0 {
			timer.Reset(longWait)
		}
		if batch, used = append(batch, v), used+size(v); used >= limit {
			flush(out)
		}
	}, flush)
}

func one(int) int { return 1 }

func sumBatches(in <-chan []int, sum *int) {
	for batch := range in {
		*sum += total(batch)
	}
}

func addBatchTo(sum *int) func(context.Context, []int) error {
	return func(_ context.Context, batch []int) error { *sum += total(batch); return nil }
}

func batcher(b *testing.B, byHand func(<-chan int) <-chan []int, weir func(ints) stream.Stream[[]int]) {
	values := million()
	versus(b, len(values), total(values),
		func(sum *int) { sumBatches(byHand(feed(values)), sum) },
		func(sum *int) error { return runInto(values, stream.Through(weir, stream.Each(addBatchTo(sum)))) })
}

func BenchmarkBatch(b *testing.B) {
	batcher(b,
		func(in <-chan int) <-chan []int { return batchByHand(in, batchSize, one) },
		func(s ints) stream.Stream[[]int] { return stream.Batch(s, batchSize, longWait) })
}

func BenchmarkBatchByBytes(b *testing.B) {
	size := func(v int) int { return 1 + v%200 }
	batcher(b,
		func(in <-chan int) <-chan []int { return batchByHand(in, 100*batchSize, size) },
		func(s ints) stream.Stream[[]int] { return stream.BatchByBytes(s, 100*batchSize, longWait, size) })
}

// By hand, one timer flushes the batches of all keys.
func BenchmarkBatchByKey(b *testing.B) {
	key := func(v int) int { return v % 100 }
	batcher(b,
		func(in <-chan int) <-chan []int {
			open := map[int][]int{}
			return timed(in, func(v int, timer *time.Timer, out chan<- []int) {
				if len(open) == 0 {
					timer.Reset(longWait)
				}
				if batch := append(open[key(v)], v); len(batch) < batchSize {
					open[key(v)] = batch
				} else {
					delete(open, key(v))
					out <- batch
				}
			}, func(out chan<- []int) {
				for _, batch := range open {
					out <- batch
				}
				clear(open)
			})
		},
		func(s ints) stream.Stream[[]int] { return stream.BatchByKey(s, batchSize, longWait, key) })
}

// No batch fails, so this is the cost of being ready to split one.
func BenchmarkBisect(b *testing.B) {
	values := million()
	versus(b, len(values), total(values),
		func(sum *int) { sumBatches(batchByHand(feed(values), batchSize, one), sum) },
		func(sum *int) error { return runInto(values, stream.Bisect(batchSize, longWait, addBatchTo(sum))) })
}

func latestByHand(in <-chan int, restarts bool) <-chan int {
	latest, holding := 0, false
	return timed(in, func(v int, timer *time.Timer, _ chan<- int) {
		if restarts || !holding {
			timer.Reset(longWait)
		}
		latest, holding = v, true
	}, func(out chan<- int) {
		if holding {
			out <- latest
		}
		holding = false
	})
}

func BenchmarkDebounce(b *testing.B) {
	values := million()
	operator(b, values, len(values)-1,
		func(in <-chan int) <-chan int { return latestByHand(in, true) },
		func(s ints) ints { return stream.Debounce(s, longWait) })
}

func BenchmarkSample(b *testing.B) {
	values := million()
	operator(b, values, len(values)-1,
		func(in <-chan int) <-chan int { return latestByHand(in, false) },
		func(s ints) ints { return stream.Sample(s, longWait) })
}
