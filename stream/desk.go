package stream

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/host"
)

// A desk hands a stage's values to a Writer as messages, and keeps a receipt for each until it is settled.
type desk[T any] struct {
	stage  *stage
	writer Writer[T] // nil if there is nothing to flush
	write  func(context.Context, Message[T]) (struct{}, error)
	watch  *watch
	// queue brings values to the desk, and back to it after a backoff. It is nil if nacks are final.
	queue *queue[parcel[T]]
	// beforeWrite, if set, may hold the desk back.
	beforeWrite func(*watch)

	// opened, if set, is called once there is a writer, before any value.
	opened func()

	// The input counts as one value more, which is finished when it ends. The counters are apart because two goroutines
	// are busy with them.
	taken    atomic.Int64
	_        [64]byte
	finished atomic.Int64
	ending   atomic.Bool
	settled  chan struct{} // closed when all are finished
	_        [64]byte

	dirty    bool // there has been a write since the last flush
	receipts receipts[T]
}

// A parcel is a value with the history of its attempts.
type parcel[T any] struct {
	value T
	retry *retry
}

func newDesk[T any](s *stage, in *outlet[T]) *desk[T] {
	d := &desk[T]{stage: s, watch: in.watch, settled: make(chan struct{})}
	d.taken.Store(1)
	s.tally.backlogs = append(s.tally.backlogs, d.backlog)
	s.sweep = d.sweep
	if s.unwatched {
		d.takeInPlace(in)
	} else {
		d.takeFromQueue(in)
	}
	return d
}

// writeWith sets the function that takes each message.
func (d *desk[T]) writeWith(write func(context.Context, Message[T]) (struct{}, error)) {
	d.write = write
	if d.stage.interceptor != nil {
		d.write = func(ctx context.Context, m Message[T]) (struct{}, error) {
			m.receipt.ctx.Store(new(d.watch.intercepted))
			return write(ctx, m)
		}
	}
}

// takeInPlace has the values written on the goroutine that they come on.
//
//go:noinline
func (d *desk[T]) takeInPlace(in *outlet[T]) {
	in.emit = func(v T, h *ack.Handle) { d.taken.Add(1); d.deliver(parcel[T]{value: v}, h) }
	in.end = func() { d.flush(); d.ending.Store(true); d.finish() }
	d.opened = func() {
		if _, trusted := d.writer.(host.Trusted); trusted {
			callEach(d.stage, in, d.entrust, false)
		}
	}
	in.run.addLane(d.awaitSettled)
}

// entrust writes a message that has no receipt.
func (d *desk[T]) entrust(ctx context.Context, v T) error {
	err := d.writer.Write(ctx, Message[T]{Value: v, handle: d.watch.ownHandle, desk: d})
	if err == nil {
		d.taken.Add(1)
	}
	return err
}

// takeFromQueue has the values written on a goroutine of the desk's own.
//
//go:noinline
func (d *desk[T]) takeFromQueue(in *outlet[T]) {
	r, q := in.run, newQueue[parcel[T]](in.run, 1)
	var parcels []parcel[T]
	in.emit = func(v T, h *ack.Handle) { d.taken.Add(1); q.push(in.watch, parcel[T]{value: v}, h) }
	in.emitAll = func(values []T, handles *ack.Block) {
		for _, v := range values {
			parcels = append(parcels, parcel[T]{value: v})
		}
		d.taken.Add(int64(len(values)))
		q.pushAll(in.watch, parcels, handles)
		clear(parcels)
		parcels = parcels[:0]
	}
	in.end = func() { d.ending.Store(true); q.nudge(); d.finish() }
	out := q.outlet(in.flow)
	d.queue, d.watch, out.emit, out.end = q, out.watch, d.deliver, func() {}
	q.pause = func(bool) time.Time {
		if d.ending.Load() && q.empty() || r.MustEmit(d.backlog()+1) {
			d.flush()
		}
		return time.Time{}
	}
	r.dog.desks = append(r.dog.desks, d.report)
	r.OnNudge(q.nudge)
}

func (d *desk[T]) backlog() int {
	open := d.taken.Load() - d.finished.Load()
	if !d.ending.Load() {
		open--
	}
	return int(max(0, open))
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
		m := Message[T]{Value: p.value, handle: h, receipt: d.receipts.issue(p, h), desk: d}
		d.dirty = true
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

func (d *desk[T]) flush() {
	s := d.stage
	if !d.dirty || d.writer == nil || s.run.Epoch.Ended() {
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
	if n := d.finished.Add(1); !d.ending.Load() || n != d.taken.Load() {
		return
	}
	close(d.settled)
	if d.queue != nil {
		d.queue.close()
	}
}

func (d *desk[T]) report(now time.Time, found func(*stage, *ack.Handle, time.Duration)) {
	d.receipts.eachOpen(now, func(_ *receipt[T], h *ack.Handle, age time.Duration) { found(d.stage, h, age) })
}

// sweep stops waiting for messages whose records have gone, and nacks those past the max age if the user chose that.
func (d *desk[T]) sweep() {
	s := d.stage
	var settle []func() // a nack can halt the stage, which sweeps again
	d.receipts.eachOpen(time.Now(), func(r *receipt[T], h *ack.Handle, age time.Duration) {
		m := Message[T]{handle: h, receipt: r, desk: d}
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
