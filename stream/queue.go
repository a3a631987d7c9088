package stream

import (
	"sync"
	"time"

	"github.com/weir/weir/ack"
)

// A queue takes values from any goroutine to one of its own.
type queue[T any] struct {
	run  *run
	wake chan struct{}
	// pause, if set, runs after each chunk and whenever the queue is woken. It returns when it wants to run again, or
	// the zero time. It is told if nothing more will come.
	pause func(last bool) time.Time

	mu sync.Mutex
	tray[T]
	writers int
	asleep  bool
}

func newQueue[T any](r *run, writers int) *queue[T] {
	q := &queue[T]{run: r, writers: writers, wake: make(chan struct{}, 1)}
	q.window.init(&q.mu)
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
	q.run.addLane(q.serve)
	return q.open(f, &q.mu)
}

// behind returns s as it comes out of a queue that has no other writer.
func behind[T any](q *queue[T], s Stream[T]) Stream[T] {
	return Stream[T]{func(r *run) *outlet[T] {
		in := s.open(r)
		q.feed(in)
		return q.outlet(in.flow)
	}}
}

// push adds a value and, if given the caller's watch, then waits until there is room for another.
func (q *queue[T]) push(w *watch, v T, h *ack.Handle) {
	q.mu.Lock()
	open := q.writers > 0
	if open {
		q.items = append(q.items, item[T]{v, h})
		q.added(w)
	}
	q.mu.Unlock()
	if !open {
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
		q.added(w)
	}
	q.mu.Unlock()
	for ; i < len(values); i++ {
		handles.At(i).Release()
	}
}

func (q *queue[T]) added(w *watch) {
	if q.asleep {
		q.asleep = false
		q.nudge()
	}
	if w != nil && q.full() {
		q.window.await(w)
	}
}

func (q *queue[T]) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items) == 0
}

// awaitRoom is the waiting half of push.
func (q *queue[T]) awaitRoom(w *watch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.full() && q.writers > 0 {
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

func (q *queue[T]) serve() {
	defer q.out.watch.leave()
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for last := false; !last; {
		q.mu.Lock()
		last = q.writers <= 0
		q.emit(&q.mu)
		idle := len(q.items) == 0 && q.writers > 0
		q.asleep = idle
		q.mu.Unlock()
		var due time.Time
		if q.pause != nil {
			due = q.pause(last)
		}
		if idle {
			q.sleep(timer, due)
		}
	}
	q.out.end()
}

func (q *queue[T]) sleep(timer *time.Timer, until time.Time) {
	q.out.watch.leave()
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
