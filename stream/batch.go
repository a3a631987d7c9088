package stream

import (
	"container/list"
	"context"
	"slices"
	"time"

	"github.com/weir/weir/ack"
)

// Batch groups values, in order, into slices of up to size. A batch is emitted when it is full, when its first value
// has waited maxWait, on completion, and early rather than exhaust the budget. A stop or a revoke emits it too, less
// the members that it drops as not started. It is never empty, and is yours to keep. Its outcome is that of each member:
// a batch that fails downstream fails all of them. Batch itself cannot fail.
func Batch[T any](s Stream[T], size int, maxWait time.Duration, opts ...Option) Stream[[]T] {
	return batches(s, kind{name: "batch", pure: true, noCall: true}, batching[T, struct{}]{limit: size, maxWait: maxWait}, opts)
}

// BatchByKey is like [Batch] with a batch for each key. Order holds within a key. key must have no effects; it
// cannot fail but by a panic.
func BatchByKey[T any, K comparable](s Stream[T], size int, maxWait time.Duration, key func(T) K, opts ...Option) Stream[[]T] {
	k := kind{name: "batch-by-key", pure: true, noCall: true, missing: key == nil}
	return batches(s, k, batching[T, K]{limit: size, maxWait: maxWait, key: key}, opts)
}

// BatchByBytes is like [Batch], but the sizes of a batch's values add up to at most maxBytes. A larger value makes a
// batch alone. size must have no effects; it cannot fail but by a panic.
func BatchByBytes[T any](s Stream[T], maxBytes int, maxWait time.Duration, size func(T) int, opts ...Option) Stream[[]T] {
	k := kind{name: "batch-by-bytes", pure: true, noCall: true, missing: size == nil}
	return batches(s, k, batching[T, struct{}]{limit: maxBytes, maxWait: maxWait, size: size}, opts)
}

// Bisect is the sink that calls fn with batches made as by [Batch], and finds the bad members of one that fails: once
// its attempts are used up, each half is tried in turn, down to single values. Only those go to the failure policy,
// and the others are acked. fn may see a value several times, so a call that fails must have no effect; and it must
// not change the slice.
func Bisect[T any](size int, maxWait time.Duration, fn func(context.Context, []T) error, opts ...Option) Sink[T] {
	spec := batching[T, struct{}]{limit: size, maxWait: maxWait}
	return Sink[T]{func(in *outlet[T]) {
		s := Stream[T]{func(*run) *outlet[T] { return in }}
		k := kind{name: "bisect", sink: true, missing: fn == nil}
		hold(s, k, opts, func(st *stage, out *outlet[struct{}]) holder[T] {
			return newBatcher(st, out.watch, spec, func(values []T, handles []*ack.Handle) {
				bisect(st, out.watch, noResult(fn), values, slices.Grow(handles, len(values))[:len(values)])
			})
		}).open(in.run).end = func() {}
	}}
}

func bisect[T any](s *stage, w *watch, fn func(context.Context, []T) (struct{}, error), values []T, handles []*ack.Handle) {
	h := ack.Join(slices.Clone(handles))
	s.splitting = len(values) > 1
	if _, ok := call(s, w, fn, values, h); ok {
		done(h)
	} else if s.splitting && s.accept(h) && h.Split() {
		half := len(values) / 2
		bisect(s, w, fn, values[:half:half], handles[:half])
		bisect(s, w, fn, values[half:], handles[half:])
	}
}

type batching[T any, K comparable] struct {
	limit   int
	maxWait time.Duration
	key     func(T) K   // nil for one batch at a time
	size    func(T) int // nil to count values
}

func batches[T any, K comparable](s Stream[T], k kind, spec batching[T, K], opts []Option) Stream[[]T] {
	return hold(s, k, opts, func(st *stage, out *outlet[[]T]) holder[T] {
		return newBatcher(st, out.watch, spec, func(values []T, handles []*ack.Handle) {
			st.count(out.watch, len(values))
			out.send(values, ack.Join(handles))
		})
	})
}

type batcher[T any, K comparable] struct {
	batching[T, K]
	stage *stage
	watch *watch
	emit  func([]T, []*ack.Handle)

	open    map[K]*batch[T, K]
	latest  *batch[T, K] // spares a look-up
	byAge   list.List
	records int
	lastLen int // the best guess at the next batch's length
}

type batch[T any, K comparable] struct {
	key     K
	values  []T
	handles []*ack.Handle // nil while no value has one
	size    int
	records int
	due     time.Time
	place   *list.Element
}

func newBatcher[T any, K comparable](s *stage, w *watch, spec batching[T, K], emit func([]T, []*ack.Handle)) holder[T] {
	if spec.limit < 1 || spec.maxWait <= 0 {
		s.refuse("the size is %d and the maximum wait %v; both must be above 0, or a last value could wait for ever", spec.limit, spec.maxWait)
	}
	return &batcher[T, K]{batching: spec, stage: s, watch: w, emit: emit, open: map[K]*batch[T, K]{}}
}

func (b *batcher[T, K]) held() int { return b.records }

func (b *batcher[T, K]) add(chunk []item[T], i *int) {
	for *i < len(chunk) {
		var key K
		size, n, ok := 1, 1, true
		switch it := &chunk[*i]; {
		case b.key != nil:
			key, ok = ask(b.stage, b.watch, b.key, it.value, it.handle)
		case b.size != nil:
			size, ok = ask(b.stage, b.watch, b.size, it.value, it.handle)
		default: // as many as fit go in at once
			n = max(1, min(len(chunk)-*i, b.limit-b.records, int(b.stage.run.Budget.Records)-b.records))
			size = n
		}
		if ok {
			b.put(key, chunk[*i:*i+n], size)
		}
		*i += n
	}
}

// put adds items of the given size in all to the key's batch.
func (b *batcher[T, K]) put(key K, items []item[T], size int) {
	to := b.batchFor(key)
	if len(to.values) > 0 && size > b.limit-to.size {
		b.close(to)
		to = b.batchFor(key)
	}
	values, handles, records := to.values, to.handles, 0
	for _, it := range items {
		if it.handle != nil && handles == nil {
			handles = make([]*ack.Handle, len(values), cap(values))
		}
		if values = append(values, it.value); handles != nil {
			handles = append(handles, it.handle)
		}
		records += it.handle.Weight()
	}
	to.values, to.handles, to.size = values, handles, to.size+size
	to.records, b.records = to.records+records, b.records+records
	if to.size >= b.limit {
		b.close(to)
	} else if int64(b.records) >= b.stage.run.Budget.Records { // the bound for sources that keep no budget
		b.close(b.oldest())
	}
}

func (b *batcher[T, K]) batchFor(key K) *batch[T, K] {
	if b.latest != nil && b.latest.key == key {
		return b.latest
	}
	if b.latest = b.open[key]; b.latest == nil {
		b.latest = &batch[T, K]{key: key, due: time.Now().Add(b.maxWait)}
		b.latest.place = b.byAge.PushBack(b.latest)
		if b.key == nil {
			b.latest.values = make([]T, 0, b.lastLen)
		} else {
			b.open[key] = b.latest
		}
	}
	return b.latest
}

func (b *batcher[T, K]) oldest() *batch[T, K] { return b.byAge.Front().Value.(*batch[T, K]) }

func (b *batcher[T, K]) emitDue(all bool) time.Time {
	for now := time.Now(); b.byAge.Len() > 0; b.close(b.oldest()) {
		if due := b.oldest().due; !all && due.After(now) {
			return due
		}
	}
	return time.Time{}
}

// close emits a batch, less the members that may no longer start.
func (b *batcher[T, K]) close(full *batch[T, K]) {
	b.byAge.Remove(full.place)
	delete(b.open, full.key)
	b.latest, b.records, b.lastLen = nil, b.records-full.records, len(full.values)
	n, halted := 0, b.stage.halted.Load()
	if full.handles == nil && !halted {
		b.emit(full.values, nil)
	}
	for i, h := range full.handles {
		if halted || !h.Start() {
			h.Release()
			continue
		}
		full.values[n], full.handles[n] = full.values[i], h
		n++
	}
	if n > 0 {
		b.emit(full.values[:n], full.handles[:n])
	}
}
