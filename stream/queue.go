package stream

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/ack"
)

type item[T any] struct {
	value  T
	handle *ack.Handle
}

// A queue takes values from any goroutine to one of its own. That one takes all that is there at once, so a backlog
// moves in chunks and a lone value moves alone.
type queue[T any] struct {
	run  *run
	wake chan struct{}
	// pause, if set, runs after each chunk and whenever the queue is woken. It returns when it wants to run again, or
	// the zero time. It is told if nothing more will come.
	pause func(last bool) time.Time
	// lend, if set, takes each chunk in place of the outlet.
	lend func([]item[T])

	mu      *sync.Mutex // a pool shares its own
	items   []item[T]
	window  window
	writers int
	asleep  bool
	taken   int          // the length of the chunk in hand
	begun   atomic.Int64 // how much of that chunk had been emitted at the last timed call
}

func newQueue[T any](r *run, writers int) *queue[T] {
	q := &queue[T]{run: r, writers: writers, wake: make(chan struct{}, 1), mu: new(sync.Mutex)}
	q.window.init(q.mu)
	r.onAbort = append(r.onAbort, func() { q.closeWriters(writers) })
	return q
}

// feed makes the outlet one of the queue's writers.
func (q *queue[T]) feed(in *outlet[T]) {
	in.emit = func(v T, h *ack.Handle) { q.push(in.watch, v, h) }
	in.emitAll = func(values []T, handles *ack.Block) { q.pushAll(in.watch, values, handles) }
	in.end = q.close
}

// outlet returns where the queue's values come out, on a goroutine of their own.
func (q *queue[T]) outlet(f flow) *outlet[T] {
	f.backlogs = append(slices.Clip(f.backlogs), q.length)
	out := &outlet[T]{flow: f, watch: q.run.newWatch()}
	out.watch.progress = func() { q.begun.Store(int64(out.index) + 1) }
	q.run.addLane(func() { q.serve(out) })
	return out
}

// push adds a value and, if given the caller's watch, then waits until there is room for another.
func (q *queue[T]) push(w *watch, v T, h *ack.Handle) {
	q.mu.Lock()
	added := q.add(v, h)
	if w != nil && q.full() {
		q.window.await(w)
	}
	q.mu.Unlock()
	if !added {
		h.Release()
	}
}

// pushAll is like push for each of the values.
func (q *queue[T]) pushAll(w *watch, values []T, handles *ack.Block) {
	i := 0
	q.mu.Lock()
	for i < len(values) && q.writers > 0 {
		n, items := len(values), q.items
		if w != nil {
			n = min(n, i+max(1, q.window.limit-len(items)))
		}
		for ; i < n; i++ {
			items = append(items, item[T]{values[i], handles.At(i)})
		}
		q.items = items
		if q.rouse(); w != nil && q.full() {
			q.window.await(w)
		}
	}
	q.mu.Unlock()
	for ; i < len(values); i++ {
		handles.At(i).Release()
	}
}

// add reports false if the queue is closed. Like rouse and full, it needs the lock.
func (q *queue[T]) add(v T, h *ack.Handle) bool {
	if q.writers <= 0 {
		return false
	}
	q.items = append(q.items, item[T]{v, h})
	q.rouse()
	return true
}

func (q *queue[T]) rouse() {
	if q.asleep {
		q.asleep = false
		q.nudge()
	}
}

func (q *queue[T]) full() bool { return len(q.items) >= q.window.limit && q.writers > 0 }

func (q *queue[T]) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items) == 0
}

// length counts the values that have not been emitted.
func (q *queue[T]) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items) + max(0, q.taken-int(q.begun.Load()))
}

// awaitRoom is the waiting half of push.
func (q *queue[T]) awaitRoom(w *watch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.full() {
		q.window.await(w)
	}
}

// close says that one writer has finished.
func (q *queue[T]) close() { q.closeWriters(1) }

func (q *queue[T]) closeWriters(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.writers -= n; q.writers <= 0 {
		q.window.open()
		q.nudge()
	}
}

func (q *queue[T]) nudge() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// take swaps the queue's items for an empty slice, and reports whether they are the last.
func (q *queue[T]) take(spare []item[T]) (chunk []item[T], last bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	chunk, q.items = q.items, spare[:0]
	q.asleep, q.taken = len(chunk) == 0, len(chunk)
	q.begun.Store(0)
	q.window.open()
	return chunk, q.writers <= 0
}

func (q *queue[T]) serve(out *outlet[T]) {
	defer out.watch.leave()
	var chunk []item[T]
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	emitChunk := func(i *int) {
		for ; *i < len(chunk); *i++ {
			out.emit(chunk[*i].value, chunk[*i].handle)
		}
	}
	for last := false; !last; {
		chunk, last = q.take(chunk)
		if q.lend == nil {
			out.through(len(chunk), emitChunk)
		} else if len(chunk) > 0 {
			q.lend(chunk)
		}
		clear(chunk)
		var due time.Time
		if q.pause != nil {
			due = q.pause(last)
		}
		if len(chunk) == 0 && !last {
			out.watch.leave()
			q.sleep(timer, due)
		}
	}
	q.begun.Store(int64(len(chunk)))
	out.end()
}

func (q *queue[T]) sleep(timer *time.Timer, until time.Time) {
	if until.IsZero() {
		<-q.wake
		return
	}
	defer q.run.Wait()()
	timer.Reset(time.Until(until))
	select {
	case <-q.wake:
	case <-timer.C:
	}
}

// A holder is an operator that keeps values for a while. One goroutine owns it and its timer.
type holder[T any] interface {
	// adder returns the function that takes each value. It is called once.
	adder() func(T, *ack.Handle)
	// emitDue emits what is due by now, or everything if all, and returns when more will be, or the zero time.
	emitDue(all bool) time.Time
	// held returns the number of source records that it holds.
	held() int
}

// hold makes an operator of a holder, which is made to let go at the end of its input and while the run flushes.
func hold[T, U any](s Stream[T], k kind, opts []Option, wire func(*stage, *outlet[U]) holder[T]) Stream[U] {
	return Stream[U]{func(r *run) *outlet[U] {
		q := newQueue[T](r, 1)
		return fuse(behind(q, s), k, opts, func(st *stage, _ *outlet[T], out *outlet[U]) func(T, *ack.Handle) {
			h := wire(st, out)
			var held atomic.Int64
			q.pause = func(last bool) time.Time {
				due := h.emitDue(last || st.halted.Load() || r.MustEmit(h.held()))
				held.Store(int64(h.held()))
				return due
			}
			st.tally.backlogs = append(st.tally.backlogs, func() int { return int(held.Load()) })
			st.sweep = q.nudge
			r.OnNudge(q.nudge)
			return h.adder()
		}).open(r)
	}}
}

// behind returns s as it comes out of a queue that has no other writer.
func behind[T any](q *queue[T], s Stream[T]) Stream[T] {
	return Stream[T]{func(r *run) *outlet[T] {
		in := s.open(r)
		q.feed(in)
		return q.outlet(in.flow)
	}}
}
