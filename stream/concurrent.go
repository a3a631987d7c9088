package stream

import (
	"context"
	"hash/maphash"

	"github.com/weir/weir/ack"
)

// maxWorkers is the most that one stage can have.
const maxWorkers = 100_000

// MapOrdered is like [Map] with up to workers calls at once. Results come out in the order of their values, so a slow
// or retrying call holds back the results after it. A drain lets such a call finish its retries.
func MapOrdered[T, U any](s Stream[T], workers int, fn func(context.Context, T) (U, error), opts ...Option) Stream[U] {
	return concurrently(s, kind{name: "map-ordered", missing: fn == nil}, workers, true, nil, fn, opts)
}

// MapUnordered is like [Map] with up to workers calls at once. Each result comes out as soon as it is ready.
func MapUnordered[T, U any](s Stream[T], workers int, fn func(context.Context, T) (U, error), opts ...Option) Stream[U] {
	return concurrently(s, kind{name: "map-unordered", missing: fn == nil}, workers, false, nil, fn, opts)
}

// MapByKey is like [Map] with up to workers calls at once, but one at a time for each key, in the order of arrival.
// Results keep their order within a key. A slow or retrying key delays only itself. key must have no effects.
func MapByKey[T, U any, K comparable](s Stream[T], workers int, key func(T) K, fn func(context.Context, T) (U, error), opts ...Option) Stream[U] {
	return byKey(s, kind{name: "map-by-key", missing: fn == nil || key == nil}, workers, key, fn, opts)
}

// EachByKey is the sink that calls fn as [MapByKey] would, and acks each value when its call returns nil.
func EachByKey[T any, K comparable](workers int, key func(T) K, fn func(context.Context, T) error, opts ...Option) Sink[T] {
	k := kind{name: "each-by-key", sink: true, missing: fn == nil || key == nil}
	return Through(func(s Stream[T]) Stream[struct{}] { return byKey(s, k, workers, key, noResult(fn), opts) }, Discard[struct{}]())
}

func byKey[T, U any, K comparable](s Stream[T], k kind, workers int, key func(T) K, fn func(context.Context, T) (U, error), opts []Option) Stream[U] {
	// Keys are told apart by a 64-bit hash. Two that share one merely take turns.
	seed := maphash.MakeSeed()
	return concurrently(s, k, workers, false, func(v T) uint64 { return maphash.Comparable(seed, key(v)) }, fn, opts)
}

func concurrently[T, U any](s Stream[T], k kind, workers int, ordered bool, hash func(T) uint64, fn func(context.Context, T) (U, error), opts []Option) Stream[U] {
	return Stream[U]{func(r *run) *outlet[U] {
		in := s.open(r)
		st := newStage(in.flow, k, opts)
		if workers < 1 || workers > maxWorkers {
			st.refuse("workers is %d; it must be from 1 to %d", workers, maxWorkers)
			return &outlet[U]{flow: in.flow}
		}
		r.Workers = max(r.Workers, workers)
		p := newPool(st, in.after(st), workers, fn)
		st.finishing.Store(ordered && !st.pure)
		if p.ordered = ordered; hash != nil {
			p.keys.busy = map[uint64]*deque[job[T]]{}
		}
		feedPool(p, in, hash)
		return p.results.out
	}}
}

//go:noinline
func feedPool[T, U any](p *pool[T, U], in *outlet[T], hash func(T) uint64) {
	var jobs []job[T]
	submit := func() {
		p.submit(in.watch, jobs)
		clear(jobs)
		jobs = jobs[:0]
	}
	add := func(v T, h *ack.Handle) {
		if hash == nil {
			jobs = append(jobs, job[T]{item: item[T]{v, h}})
		} else if key, ok := ask(p.stage, in.watch, hash, v, h); ok {
			jobs = append(jobs, job[T]{item: item[T]{v, h}, key: key})
		}
	}
	in.end = p.close
	in.emit = func(v T, h *ack.Handle) { add(v, h); submit() }
	in.emitAll = func(values []T, handles *ack.Block) {
		defer submit() // after a panic too, for the values before it
		for i, v := range values {
			if hash == nil {
				jobs = append(jobs, job[T]{item: item[T]{v, handles.At(i)}})
			} else {
				in.index = i
				add(v, handles.At(i))
			}
		}
	}
}
