package stream

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/ack"
)

type item[T any] struct {
	value  T
	handle *ack.Handle
}

// A tray is where values change goroutines. Whoever emits them takes all that is there at once, so a backlog moves in
// chunks and a lone value moves alone. Its owner's lock guards it.
type tray[T any] struct {
	items  []item[T]
	window window

	out   *outlet[T]
	chunk []item[T]    // what was taken last
	begun atomic.Int64 // how much of that had been emitted at the last timed call
	// each takes the chunk's items from the i-th on, and keeps i at the one in hand.
	each func(chunk []item[T], i *int)
}

// open returns the outlet where the tray's values come out.
func (t *tray[T]) open(f flow, mu *sync.Mutex) *outlet[T] {
	f.backlogs = append(slices.Clip(f.backlogs), func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(t.items) + max(0, len(t.chunk)-int(t.begun.Load()))
	})
	t.out = &outlet[T]{flow: f, watch: f.run.newWatch()}
	t.out.watch.progress = func() { t.begun.Store(int64(t.out.index) + 1) }
	t.each = t.emitEach
	return t.out
}

func (t *tray[T]) full() bool { return len(t.items) >= t.window.limit }

// emit takes the items and passes them on, with the lock released for that time.
func (t *tray[T]) emit(mu *sync.Mutex) {
	t.chunk, t.items = t.items, t.chunk
	t.window.open()
	mu.Unlock()
	t.out.through(len(t.chunk), func(i *int) { t.each(t.chunk, i) })
	clear(t.chunk)
	mu.Lock()
	if t.chunk = t.chunk[:0]; t.begun.Load() != 0 {
		t.begun.Store(0)
	}
}

func (t *tray[T]) emitEach(chunk []item[T], i *int) {
	for out := t.out; *i < len(chunk); *i++ {
		out.emit(chunk[*i].value, chunk[*i].handle)
	}
}
