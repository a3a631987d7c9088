package ack

import (
	"math"
	"sort"
	"sync"
	"time"
)

// MaxSpan is the greatest distance between two offsets of one call to [Tracker.Track].
const MaxSpan = math.MaxUint32

// A Payload is what a source attaches to a run of tracked records: their contents and their share of its budget.
type Payload interface {
	// Release reports that n more of the records are out of flight. Calls come one at a time, add up to the length of
	// the run, and must not use the tracker.
	Release(n int)
}

// A Tracker follows one partition for one epoch. It knows only the offsets that it was given, so holes in the log
// count as done. It keeps a run of records until all are acked, and nothing for the finished runs between.
// Its methods are safe from any goroutine.
type Tracker struct {
	epoch     *Epoch
	topic     string
	partition int32
	from      Position

	mu       sync.Mutex
	runs     run   // the head of a ring, in order of offset
	next     int64 // after the highest offset received
	failedAt int64
	open     int // runs with an unsettled record
	quiet    chan struct{}
}

type run struct {
	Block
	tracker    *Tracker
	prev, next *run
	base       int64
	received   time.Time
	payload    Payload
	charged    int // records not yet reported to the payload
}

// NewTracker begins tracking a partition from a stored position, in a new child of the given epoch.
func NewTracker(parent *Epoch, topic string, partition int32, from Position) *Tracker {
	t := &Tracker{
		epoch: parent.Child(), topic: topic, partition: partition,
		from: from, next: from.Offset, failedAt: math.MaxInt64,
	}
	t.runs.prev, t.runs.next = &t.runs, &t.runs
	return t
}

// Epoch returns the epoch of the tracker's handles.
func (t *Tracker) Epoch() *Epoch { return t.epoch }

// Track issues handles for the next records received. The offsets must not be empty, and must ascend from
// [Tracker.Next]. Leave out those that the stored position covers. The payload may be nil.
func (t *Tracker) Track(offsets []int64, payload Payload) *Block {
	r := &run{tracker: t, base: offsets[0], received: time.Now(), payload: payload, charged: len(offsets)}
	r.fill(t.epoch, len(offsets), waiting)
	r.owner = r
	for i, offset := range offsets {
		r.handles[i].delta = uint32(offset - r.base)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	r.prev, r.next = t.runs.prev, &t.runs
	r.prev.next, r.next.prev = r, r
	t.next = offsets[len(offsets)-1] + 1
	if t.epoch.phase.Load() == live {
		t.open++
		return &r.Block
	}
	for i := range r.handles { // too late: they can never start
		r.handles[i].word.Store(unfinished | counted)
	}
	r.note(ErrReleased)
	r.settled.Store(true)
	r.release(0)
	return &r.Block
}

// Advance records that nothing more will be tracked below next, as when the log holds only markers there.
func (t *Tracker) Advance(next int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.next = max(t.next, next)
}

// Next returns the offset after the highest one received, or the stored offset before any was.
func (t *Tracker) Next() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.next
}

// Position returns what is done: the offset after the latest record acked in sequence, and the ranges above it,
// including those of the stored position. After a nack it holds nothing above the failed record, so that a replay ends
// with each key's latest record.
func (t *Tracker) Position() Position {
	t.mu.Lock()
	defer t.mu.Unlock()
	var p Position
	if t.next < 0 {
		p.Offset = t.next
	}
	done := func(from, to int64) { p.add(from, min(to, t.failedAt)) }
	at := int64(0)
	for r := t.runs.next; r != &t.runs; r = r.next {
		for i := range r.handles {
			if h := &r.handles[i]; h.state() != acked {
				offset := r.base + int64(h.delta)
				done(at, offset)
				at = offset + 1
			}
		}
	}
	done(at, t.next)
	for _, stored := range t.from.Done {
		done(stored.From, stored.To)
	}
	return p
}

// Unsettled describes the records of a tracker that are in flight.
type Unsettled struct {
	Count    int
	Oldest   int64     // the lowest offset, if Count is above 0
	Received time.Time // when that record was tracked
}

// Unsettled counts the records in flight or, once the epoch has ended, those that it left for redelivery. It also
// brings payloads up to date, which otherwise hear only of whole runs.
func (t *Tracker) Unsettled() Unsettled {
	t.mu.Lock()
	defer t.mu.Unlock()
	var u Unsettled
	over := t.epoch.Ended()
	for r := t.runs.next; r != &t.runs; r = r.next {
		r.release(r.uncounted())
		for i := range r.handles {
			h := &r.handles[i]
			if state := h.state(); state < acked || over && state != acked {
				if u.Count++; u.Count == 1 {
					u.Oldest, u.Received = r.base+int64(h.delta), r.received
				}
			}
		}
	}
	return u
}

// Close releases the records that have not started. The channel closes once the others have settled.
func (t *Tracker) Close() <-chan struct{} {
	t.mu.Lock()
	t.epoch.phase.CompareAndSwap(live, closing)
	if t.quiet == nil {
		t.quiet = make(chan struct{})
		if t.open == 0 {
			close(t.quiet)
		}
	}
	quiet := t.quiet
	var runs []*run
	for r := t.runs.next; r != &t.runs; r = r.next {
		runs = append(runs, r)
	}
	t.mu.Unlock()
	for _, r := range runs {
		for i := range r.handles {
			if h := &r.handles[i]; h.move(waiting, waiting, unfinished) {
				h.count(ErrReleased)
			}
		}
	}
	return quiet
}

// End ends the tracker's epoch and releases every payload. The position no longer changes.
func (t *Tracker) End(cause error) {
	t.epoch.End(cause)
	t.mu.Lock()
	defer t.mu.Unlock()
	for r := t.runs.next; r != &t.runs; r = r.next {
		r.release(0)
	}
}

// Payload returns the payload of the run that h was issued in, and h's index there. It returns nil unless h came
// straight from [Tracker.Track].
func (h *Handle) Payload() (Payload, int) {
	if h == nil {
		return nil, 0
	}
	r, ok := h.block.owner.(*run)
	if !ok {
		return nil, 0
	}
	i := int(h.delta)
	if i >= len(r.handles) || &r.handles[i] != h {
		i = sort.Search(len(r.handles), func(i int) bool { return r.handles[i].delta >= h.delta })
	}
	return r.payload, i
}

func (r *run) origin(h *Handle) Origin {
	return Origin{r.tracker.topic, r.tracker.partition, r.base + int64(h.delta)}
}

func (r *run) nacked(h *Handle) {
	t := r.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.epoch.Ended() {
		t.failedAt = min(t.failedAt, r.base+int64(h.delta))
	}
}

func (r *run) finish(outcome error) {
	t := r.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	r.release(0)
	if outcome == nil {
		r.prev.next, r.next.prev = r.next, r.prev
		r.prev, r.next = nil, nil // a handle that is kept must not pin its neighbours
	}
	if t.open--; t.open == 0 && t.quiet != nil {
		close(t.quiet)
	}
}

// release tells the payload that no more than left of its records are in flight.
func (r *run) release(left int) {
	if left < r.charged && r.payload != nil {
		r.payload.Release(r.charged - left)
		r.charged = left
	}
}
