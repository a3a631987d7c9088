package stream

import (
	"time"

	"github.com/weir/weir/ack"
)

// Debounce passes on a value once no other has followed it for the quiet time, and at once on completion. A stop or a
// revoke passes it on too, or drops it if it has not started. A value that is superseded is acked, as if filtered out.
// Order is kept, and it cannot fail.
func Debounce[T any](s Stream[T], quiet time.Duration, opts ...Option) Stream[T] {
	return keepLatest(s, "debounce", quiet, true, opts)
}

// Sample is like [Debounce], but later values do not restart the wait: one interval after a value arrives with none
// held, it passes on the latest.
func Sample[T any](s Stream[T], interval time.Duration, opts ...Option) Stream[T] {
	return keepLatest(s, "sample", interval, false, opts)
}

func keepLatest[T any](s Stream[T], name string, wait time.Duration, restarts bool, opts []Option) Stream[T] {
	return hold(s, kind{name: name, pure: true, noCall: true}, opts, func(st *stage, out *outlet[T]) holder[T] {
		if wait <= 0 {
			st.refuse("the duration is %v; it must be above 0", wait)
		}
		return &latest[T]{stage: st, out: out, wait: wait, restarts: restarts}
	})
}

// latest holds the newest value until it is due.
type latest[T any] struct {
	stage    *stage
	out      *outlet[T]
	wait     time.Duration
	restarts bool // each value starts the wait anew

	item    item[T]
	holding bool
	due     time.Time // zero until emitDue has seen the value, so that the clock is read once for each chunk
}

func (l *latest[T]) add(chunk []item[T], i *int) {
	for ; *i < len(chunk); *i++ {
		l.replace(chunk[*i].value, chunk[*i].handle)
	}
}

func (l *latest[T]) replace(v T, h *ack.Handle) {
	if l.stage.count(l.out.watch, 1); !l.stage.accept(h) {
		return
	}
	if l.holding {
		done(l.item.handle)
	}
	l.item, l.holding = item[T]{v, h}, true
	if l.restarts {
		l.due = time.Time{}
	}
}

func (l *latest[T]) held() int {
	if !l.holding {
		return 0
	}
	return l.item.handle.Weight()
}

func (l *latest[T]) emitDue(all bool) time.Time {
	now := time.Now()
	if l.holding && l.due.IsZero() {
		l.due = now.Add(l.wait)
	}
	if l.holding && (all || !l.due.After(now)) {
		last := l.item
		l.item, l.holding, l.due = item[T]{}, false, time.Time{}
		if l.stage.accept(last.handle) {
			l.out.send(last.value, last.handle)
		}
	}
	return l.due
}
