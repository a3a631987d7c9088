package source

import (
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

// A haul is a run of one partition's records that a member took together, and the payload of their handles.
type haul struct {
	member   *member
	records  []*kgo.Record
	handles  *ack.Block
	received time.Time

	// A verdict is written before its handle settles, and both are read under mu, so no ack is seen without it.
	mu       sync.Mutex
	open     []int // the records that have no final status yet
	verdicts map[int]verdict
}

// A verdict is what is known of a record beyond its handle's result.
type verdict struct {
	releaseAt time.Time // if set, it failed and is to be delivered again, even if a failure policy acks its batch
	reject    bool      // it went to the failure policy
	overdueAt time.Time // when user code was last seen to hold it past the max age
}

// overdueFor is how long such a sighting counts. The watchdog repeats it several times a second while it is true.
const overdueFor = time.Second

// newHaul takes the first of the records, and those after it that can share its block.
func newHaul(m *member, records []*kgo.Record) (h *haul, bytes int) {
	first, n := records[0], 1
	for n < len(records) && follows(records[n], records[n-1]) && records[n].Offset-first.Offset <= ack.MaxSpan {
		n++
	}
	h = &haul{member: m, records: records[:n:n], received: time.Now(), open: make([]int, n)}
	offsets := make([]int64, n)
	for i, r := range h.records {
		h.open[i], offsets[i] = i, r.Offset
		bytes += kafka.Footprint(r)
	}
	h.handles = m.queue.host.Epoch.Issue(first.Topic, first.Partition, offsets, h)
	return h, bytes
}

func follows(r, before *kgo.Record) bool {
	return r.Offset > before.Offset && r.Partition == before.Partition && r.Topic == before.Topic
}

// Release implements ack.Payload. It is called once, when all the handles have settled.
func (h *haul) Release(int) { signal(h.member.settled) }

// Record implements kafka.Holder.
func (h *haul) Record(i int) *kgo.Record { return h.records[i] }

func haulOf(source *ack.Handle) (*haul, int) {
	payload, i := source.Payload()
	h, _ := payload.(*haul)
	return h, i
}

func (h *haul) amend(i int, change func(*verdict)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.verdicts == nil {
		h.verdicts = map[int]verdict{}
	}
	v := h.verdicts[i]
	change(&v)
	h.verdicts[i] = v
}

// requeue implements host.Host.Requeue. Each record behind the value is judged by itself, as the members of a batch
// can be on different deliveries. The value goes to the policy if any of them must, less the others.
func requeue(value *ack.Handle, err error) (taken bool) {
	var again []*ack.Handle
	taken = value != nil
	for source := range value.Sources() {
		if h, i := haulOf(source); h != nil && h.judge(i, err) {
			again = append(again, source)
		} else {
			taken = false
		}
	}
	if taken {
		value.Release()
		return true
	}
	for _, source := range again {
		source.Withdraw()
	}
	return false
}

// judge decides on a record that has failed, and reports whether it is to be released. The first of its parts to fail
// decides for the others: one that went to the policy would go there again if the record were released, and one that
// was released would be lost if the record were rejected.
func (h *haul) judge(i int, err error) (release bool) {
	q, r := h.member.queue, h.records[i]
	var delay time.Duration
	if !q.terms.isLast(r) {
		delay, release = q.askRecover(r, err)
	}
	h.amend(i, func(v *verdict) {
		switch {
		case release && !v.reject:
			v.releaseAt = time.Now().Add(delay)
		case v.releaseAt.IsZero():
			v.reject = true
		}
		release = !v.reject
		delay = max(time.Until(v.releaseAt), 0)
	})
	if release {
		q.host.Log.Info("a record failed and will be released", append(coordinates(r), "after", delay.Round(time.Millisecond))...)
	}
	return release
}

func (q *queue) askRecover(r *kgo.Record, err error) (delay time.Duration, release bool) {
	defer func() {
		if value := recover(); value != nil {
			q.host.Fail(&stream.PanicError{Value: value, Stack: debug.Stack()})
			release = true
		}
	}()
	return q.Recover(r, err)
}

// markOverdue implements host.Host.Overdue.
func markOverdue(value *ack.Handle) {
	for source := range value.Sources() {
		if h, i := haulOf(source); h != nil {
			h.amend(i, func(v *verdict) { v.overdueAt = time.Now() })
		}
	}
}

// A round is one look by a member at the records that it holds.
type round struct {
	now      time.Time
	renew    bool // the locks are due
	stopping bool // other members may still be fetching, and would spend another delivery of what is released
	stopped  bool // they no longer are, and no backoff is waited out
	final    bool // nothing more can settle

	backingOff bool // some record is waiting to be released
	// marks lists the records to be given each status.
	marks [kgo.AckRenew + 1][]*kgo.Record
}

// review adds the statuses that are due to the round, and reports whether every record now has its final one.
func (h *haul) review(in *round) (finished bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open = slices.DeleteFunc(h.open, func(i int) bool {
		status := h.status(i, in)
		if status != kgo.AckRenew || in.renew {
			in.marks[status] = append(in.marks[status], h.records[i])
		}
		return status != kgo.AckRenew
	})
	return len(h.open) == 0
}

// status returns a record's final status, or AckRenew while it is to be kept.
func (h *haul) status(i int, in *round) kgo.AckStatus {
	q, v := h.member.queue, h.verdicts[i]
	settled, acked := h.handles.At(i).Result()
	switch {
	case in.final && !settled:
		return kgo.AckRelease
	case !settled:
		// To release the last delivery would archive a record that may yet finish.
		if in.renew && in.now.Sub(v.overdueAt) < overdueFor && !q.terms.isLast(h.records[i]) {
			q.host.Log.Warn("a record is held past the max age, so it is released", coordinates(h.records[i])...)
			return kgo.AckRelease
		}
		return kgo.AckRenew
	case v.releaseAt.After(in.now) && !in.stopped:
		in.backingOff = true
		return kgo.AckRenew
	case !acked || !v.releaseAt.IsZero():
		if in.stopping {
			return kgo.AckRenew
		}
		return kgo.AckRelease
	case v.reject:
		return kgo.AckReject
	}
	return kgo.AckAccept
}

// unfinished counts the open records that are not acked, and returns the offset of the first.
func (h *haul) unfinished() (n int, first int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, i := range h.open {
		if _, acked := h.handles.At(i).Result(); !acked {
			if n == 0 {
				first = h.records[i].Offset
			}
			n++
		}
	}
	return n, first
}

func coordinates(r *kgo.Record) []any {
	return []any{"topic", r.Topic, "partition", r.Partition, "offset", r.Offset, "delivery", r.DeliveryCount()}
}
