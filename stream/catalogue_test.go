package stream_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/stream"
)

type (
	ints   = stream.Stream[int]
	effect = func(context.Context, int) error
)

// A rig is what an operator is given to be put through its endings.
type rig struct {
	t *testing.T
	// work must be called once for each value that is not dropped, by the operator or after it.
	work effect
	// peek is for the operator's functions that have no effects. It returns its argument.
	peek func(int) int
}

func (r rig) all(ctx context.Context, values []int) error {
	for _, v := range values {
		if err := r.work(ctx, v); err != nil {
			return err
		}
	}
	return nil
}

// before is the sink that puts an operator before the work.
func (r rig) before(operator func(ints) ints) stream.Sink[int] {
	return stream.Through(operator, stream.Each(r.work))
}

func (r rig) batched(operator func(ints) stream.Stream[[]int]) stream.Sink[int] {
	return stream.Through(operator, stream.Each(r.all))
}

// settle does the work for a message, and settles it.
func (r rig) settle(m stream.Message[int]) {
	if err := r.work(m.Context(), m.Value); err != nil {
		_ = m.Nack(err)
	} else {
		_ = m.Ack()
	}
}

// alone is the sink for an operator that does the work itself.
func alone(operator func(ints) ints) stream.Sink[int] {
	return stream.Through(operator, stream.Each(accept[int]))
}

// An entry is an operator or a sink, as a sink of the numbers below 12.
type entry struct {
	name string
	sink func(rig) stream.Sink[int]
	// drops lists the values that it acks without work when nothing goes wrong.
	drops []int
	// shifting is true if what it drops depends on when values arrive.
	shifting bool
	peeks    bool // it calls peek
	holdsAll bool // it does no work until its input ends
	detached bool // its work is on a goroutine that is not the pipeline's
}

const brief = 10 * time.Millisecond

var catalogue = []entry{
	{name: "Map", sink: func(r rig) stream.Sink[int] {
		return alone(func(s ints) ints { return stream.Map(s, mapping(r.work)) })
	}},
	{name: "Map with a timeout", sink: func(r rig) stream.Sink[int] {
		return alone(func(s ints) ints { return stream.Map(s, mapping(r.work), stream.Timeout(time.Hour)) })
	}},
	{name: "Tap", sink: func(r rig) stream.Sink[int] {
		return alone(func(s ints) ints { return stream.Tap(s, r.work) })
	}},
	{name: "Filter", peeks: true, drops: []int{1, 7}, sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints { return stream.Filter(s, func(v int) bool { return r.peek(v)%6 != 1 }) })
	}},
	{name: "FlatMap", sink: func(r rig) stream.Sink[int] {
		return alone(func(s ints) ints {
			return stream.FlatMap(s, func(ctx context.Context, v int) ([]int, error) { return make([]int, v%3), r.work(ctx, v) })
		})
	}},
	{name: "Flatten", sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints { return stream.Flatten(stream.Batch(s, 4, brief)) })
	}},
	{name: "MapOrdered", sink: func(r rig) stream.Sink[int] {
		return alone(func(s ints) ints { return stream.MapOrdered(s, 3, mapping(r.work)) })
	}},
	{name: "MapUnordered", sink: func(r rig) stream.Sink[int] {
		return alone(func(s ints) ints { return stream.MapUnordered(s, 3, mapping(r.work)) })
	}},
	{name: "MapByKey", peeks: true, sink: func(r rig) stream.Sink[int] {
		return alone(func(s ints) ints {
			return stream.MapByKey(s, 3, func(v int) int { return r.peek(v) % 2 }, mapping(r.work))
		})
	}},
	{name: "EachByKey", peeks: true, sink: func(r rig) stream.Sink[int] {
		return stream.EachByKey(3, func(v int) int { return r.peek(v) % 2 }, r.work)
	}},
	{name: "Batch", sink: func(r rig) stream.Sink[int] {
		return r.batched(func(s ints) stream.Stream[[]int] { return stream.Batch(s, 4, brief) })
	}},
	{name: "BatchByKey", peeks: true, sink: func(r rig) stream.Sink[int] {
		return r.batched(func(s ints) stream.Stream[[]int] {
			return stream.BatchByKey(s, 4, brief, func(v int) int { return r.peek(v) % 2 })
		})
	}},
	{name: "BatchByBytes", peeks: true, sink: func(r rig) stream.Sink[int] {
		return r.batched(func(s ints) stream.Stream[[]int] { return stream.BatchByBytes(s, 15, brief, r.peek) })
	}},
	{name: "Bisect", sink: func(r rig) stream.Sink[int] { return stream.Bisect(4, brief, r.all) }},
	{name: "Take", sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints { return stream.Take(s, 100) })
	}},
	{name: "TakeWhile", peeks: true, sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints { return stream.TakeWhile(s, func(v int) bool { return r.peek(v) < 100 }) })
	}},
	{name: "Skip", drops: []int{0, 1}, shifting: true, sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints { return stream.Skip(s, 2, stream.PerEpoch()) })
	}},
	{name: "Scan", peeks: true, sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints {
			return stream.Scan(s, func(_, v int) (int, error) { return r.peek(v), nil }, stream.PerEpoch())
		})
	}},
	{name: "Reduce", peeks: true, holdsAll: true, sink: func(r rig) stream.Sink[int] {
		return r.batched(func(s ints) stream.Stream[[]int] {
			return stream.Reduce(s, func(all []int, v int) ([]int, error) { return append(all, r.peek(v)), nil })
		})
	}},
	{name: "Distinct", peeks: true, drops: []int{1, 2}, sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints {
			return stream.Distinct(s, 8, func(v int) int { return max(r.peek(v), 2) }, stream.PerEpoch())
		})
	}},
	{name: "Merge", sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints { return stream.Merge(s, stream.FromSlice[int](nil)) })
	}},
	{name: "Buffer", sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints { return stream.Buffer(s, 2) })
	}},
	{name: "Throttle", sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints { return stream.Throttle(s, rate.NewLimiter(rate.Every(brief), 1)) })
	}},
	{name: "Debounce", drops: []int{0, 1, 3, 4, 6, 7, 8, 9, 10}, shifting: true, sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints { return stream.Debounce(s, brief) })
	}},
	{name: "Sample", drops: []int{0, 1, 3, 4, 6, 7, 8, 9, 10}, shifting: true, sink: func(r rig) stream.Sink[int] {
		return r.before(func(s ints) ints { return stream.Sample(s, brief) })
	}},
	{name: "Each", sink: func(r rig) stream.Sink[int] { return stream.Each(r.work) }},
	{name: "Discard", sink: func(r rig) stream.Sink[int] {
		return stream.Through(func(s ints) ints { return stream.Tap(s, r.work) }, stream.Discard[int]())
	}},
	{name: "Broadcast", sink: func(r rig) stream.Sink[int] {
		return stream.Broadcast(stream.Discard[int](), stream.Each(r.work), stream.Each(accept[int]))
	}},
	{name: "Route", peeks: true, sink: func(r rig) stream.Sink[int] {
		return stream.Route(func(v int) bool { return r.peek(v)%2 == 0 }, stream.Each(r.work), stream.Each(r.work))
	}},
	{name: "Manual", sink: func(r rig) stream.Sink[int] { return stream.Manual(r.settle) }},
	{name: "ToChan", detached: true, sink: func(r rig) stream.Sink[int] {
		messages := make(chan stream.Message[int])
		var reader sync.WaitGroup
		r.t.Cleanup(reader.Wait)
		reader.Go(func() {
			for m := range messages {
				r.settle(m)
			}
		})
		return stream.ToChan(messages)
	}},
	{name: "a custom operator", sink: func(r rig) stream.Sink[int] {
		return alone(func(s ints) ints { return relay(s, r.work) })
	}},
	{name: "a custom sink", sink: func(r rig) stream.Sink[int] { return stream.NewSink(r.sinkSpec(false)) }},
	{name: "a custom sink that retries by itself", sink: func(r rig) stream.Sink[int] { return stream.NewSink(r.sinkSpec(true)) }},
}

func (r rig) sinkSpec(retries bool) stream.SinkSpec[int] {
	spec := writer[int]{write: func(ctx context.Context, m stream.Message[int]) error {
		err := r.work(ctx, m.Value)
		if err == nil {
			_ = m.Ack()
		}
		return err
	}}.spec()
	spec.Retries = retries
	return spec
}
