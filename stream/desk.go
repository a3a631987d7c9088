package stream

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/host"
)

// A desk hands a stage's values to a Writer as messages, and keeps a receipt for each until it is settled.
type desk[T any] struct {
	stage  *stage
	writer Writer[T]
	write  func(context.Context, Message[T]) (struct{}, error)
	watch  *watch
	// queue brings values to the desk, and back to it after a backoff. It is nil if nacks are final.
	queue *queue[parcel[T]]
	// beforeWrite, if set, may hold the desk back.
	beforeWrite func(*watch)

	// opened, if set, is called once there is a writer, before any value.
	opened func()

	// open counts the values taken and not dealt with, and one more until the input ends.
	open    atomic.Int64
	ending  atomic.Bool
	settled chan struct{} // closed when open reaches 0
	dirty   bool          // there has been a write since the last flush

	page  []receipt[T] // what is left of the newest page
	mu    sync.Mutex
	pages []*page[T]
}

// A parcel is a value with the history of its attempts.
type parcel[T any] struct {
	value T
	retry *retry
}

// Receipts come in pages, so that a message costs no allocation and takes no lock.
type page[T any] [64]receipt[T]

type receipt[T any] struct {
	handle atomic.Pointer[ack.Handle]      // nil before it is issued, and claimed after it is settled
	ctx    atomic.Pointer[context.Context] // the interceptor's, if there is one
	parcel parcel[T]
	seen   time.Time // when the watchdog first saw it
}

// Stand-ins for a receipt's handle.
var untracked, claimed = new(ack.Handle), new(ack.Handle)

func (r *receipt[T]) claim() (p parcel[T], ok bool) {
	if r.handle.Swap(claimed) == claimed {
		return p, false
	}
	p, r.parcel = r.parcel, p
	return p, true
}

func newDesk[T any](s *stage, in *outlet[T]) *desk[T] {
	r := s.run
	d := &desk[T]{stage: s, watch: in.watch, settled: make(chan struct{})}
	d.write = func(ctx context.Context, m Message[T]) (struct{}, error) { return struct{}{}, d.writer.Write(ctx, m) }
	if s.interceptor != nil {
		write := d.write
		d.write = func(ctx context.Context, m Message[T]) (struct{}, error) {
			m.receipt.ctx.Store(new(d.watch.intercepted))
			return write(ctx, m)
		}
	}
	d.open.Store(1)
	s.tally.backlogs = append(s.tally.backlogs, d.backlog)
	s.sweep = d.sweep
	if s.unwatched {
		in.emit = func(v T, h *ack.Handle) { d.open.Add(1); d.deliver(parcel[T]{value: v}, h) }
		in.end = func() { d.flush(); d.ending.Store(true); d.finish() }
		d.opened = func() {
			if taker, ok := d.writer.(host.Taker[T]); ok {
				in.emit = callAndAck(s, in.watch, taker.TakeValue)
			}
		}
		r.addLane(d.awaitSettled)
		return d
	}
	r.dog.desks = append(r.dog.desks, d.report)
	d.queue = newQueue[parcel[T]](r, 1)
	in.emit = func(v T, h *ack.Handle) { d.open.Add(1); d.queue.push(in.watch, parcel[T]{value: v}, h) }
	in.end = func() { d.ending.Store(true); d.queue.nudge(); d.finish() }
	out := d.queue.outlet(in.flow)
	d.watch, out.emit, out.end = out.watch, d.deliver, func() {}
	d.queue.pause = func(bool) time.Time {
		if d.ending.Load() && d.queue.empty() || r.MustEmit(int(d.open.Load())) {
			d.flush()
		}
		return time.Time{}
	}
	r.OnNudge(d.queue.nudge)
	return d
}

func (d *desk[T]) backlog() int {
	if d.ending.Load() {
		return int(d.open.Load())
	}
	return max(0, int(d.open.Load())-1)
}

func (d *desk[T]) awaitSettled() {
	select {
	case <-d.settled:
	case <-d.stage.run.aborted:
	}
}

// deliver writes one value. An error from the writer is retried in place, which keeps the order.
func (d *desk[T]) deliver(p parcel[T], h *ack.Handle) {
	s := d.stage
	if d.beforeWrite != nil {
		d.beforeWrite(d.watch)
	}
	for s.admit(d.watch, h) {
		m := d.issue(p, h)
		_, err := try(s, d.watch, &s.meter, d.write, m, h)
		if err == nil {
			return
		}
		if _, ok := m.receipt.claim(); !ok {
			return
		}
		if p.retry = s.failed(d.watch, h, err, p.retry); p.retry == nil {
			d.finish()
			return
		}
		s.sleep(d.watch, p.retry)
	}
	d.drop(p, h)
}

func (d *desk[T]) issue(p parcel[T], h *ack.Handle) Message[T] {
	if len(d.page) == 0 {
		fresh := new(page[T])
		d.page = fresh[:]
		d.mu.Lock()
		d.pages = append(d.pages, fresh)
		d.mu.Unlock()
	}
	r := &d.page[0]
	d.page, d.dirty, r.parcel = d.page[1:], true, p
	if h == nil {
		r.handle.Store(untracked)
	} else {
		r.handle.Store(h)
	}
	return Message[T]{Value: p.value, handle: h, receipt: r, desk: d}
}

func (d *desk[T]) flush() {
	s := d.stage
	if !d.dirty || s.run.Epoch.Ended() {
		return
	}
	d.dirty = false
	flush := func(ctx context.Context, w Writer[T]) (struct{}, error) { return struct{}{}, w.Flush(ctx) }
	if _, err := try(s, d.watch, nil, flush, d.writer, nil); err != nil && !errors.Is(err, errCrashed) && !s.run.Epoch.Ended() {
		s.stop(nil, newFailure(s, nil, err, 1))
	}
}

// nacked sends a claimed value down the failure path. It never blocks.
func (d *desk[T]) nacked(p parcel[T], h *ack.Handle, err error) {
	if d.queue == nil {
		err = Permanent(err)
	}
	if p.retry = d.stage.failed(nil, h, err, p.retry); p.retry == nil {
		d.finish()
		return
	}
	d.stage.backOff(p.retry, func() { d.queue.push(nil, p, h) })
}

// drop leaves a claimed value for redelivery.
func (d *desk[T]) drop(p parcel[T], h *ack.Handle) {
	d.stage.forget(p.retry)
	h.Release()
	d.finish()
}

// finish counts one value, or the input, as dealt with.
func (d *desk[T]) finish() {
	if d.open.Add(-1) != 0 {
		return
	}
	close(d.settled)
	if d.queue != nil {
		d.queue.close()
	}
}

// eachOpen calls fn with each unsettled message and the time since it was first seen, and drops finished pages.
func (d *desk[T]) eachOpen(now time.Time, fn func(Message[T], time.Duration)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pages = slices.DeleteFunc(d.pages, func(p *page[T]) bool {
		finished := true
		for i := range p {
			r := &p[i]
			h := r.handle.Load()
			if finished = finished && h == claimed; h == claimed || h == nil {
				continue
			}
			if h == untracked {
				h = nil
			}
			if r.seen.IsZero() {
				r.seen = now
			}
			fn(Message[T]{handle: h, receipt: r, desk: d}, now.Sub(r.seen))
		}
		return finished
	})
}

// restartAge forgets the time that a message has waited to be taken.
func (d *desk[T]) restartAge(m Message[T]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m.receipt.seen = time.Time{}
}

func (d *desk[T]) report(now time.Time, found func(*stage, *ack.Handle, time.Duration)) {
	d.eachOpen(now, func(m Message[T], age time.Duration) { found(d.stage, m.handle, age) })
}

// sweep stops waiting for messages whose records have gone, and nacks those past the max age if the user chose that.
func (d *desk[T]) sweep() {
	s := d.stage
	var settle []func() // a nack can halt the stage, which sweeps again
	d.eachOpen(time.Now(), func(m Message[T], age time.Duration) {
		if !m.handle.Live() {
			settle = append(settle, m.release)
		} else if s.nackOverdue && s.maxAge > 0 && age > s.maxAge && !s.unwatched {
			settle = append(settle, func() { _ = m.Nack(s.overdue(m.handle, age)) })
		}
	})
	for _, fn := range settle {
		fn()
	}
}
