package source

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/chans"
	"github.com/weir/weir/internal/kafka"
)

const (
	// reviewInterval is the longest that a finished record waits for a slow neighbour before it is acknowledged.
	reviewInterval = 50 * time.Millisecond
	// flushLimit is how long a member waits for the answer to acknowledgements before it goes on renewing.
	flushLimit = time.Second
)

// A member is one client in the share group. Only its goroutine gives records a status, so a renewal never races a
// final one.
type member struct {
	queue   *queue
	size    int
	client  *kafka.Client
	retire  context.CancelFunc // makes it finish what it has, and leave
	settled chan struct{}      // a haul's handles have all settled
	course  course             // belongs to steer

	joined   atomic.Bool
	fetching atomic.Bool // a fetch has been sent, and its records may yet arrive

	// Of the member's goroutine.
	taking     bool
	renewAt    time.Time
	renewEvery time.Duration
	round      round
	endWait    func() // set while a backoff is the known reason for records not to move

	mu      sync.Mutex
	arrived []*kgo.Record
	hauls   []*haul // only the member's goroutine changes it
}

// addMember starts a member with the lowest number that is free. It takes records until ctx ends.
func (q *queue) addMember(ctx context.Context, size int) (err error) {
	m := &member{queue: q, size: size, settled: make(chan struct{}, 1), taking: true}
	q.mu.Lock()
	number := slices.Index(q.members, nil)
	if number < 0 {
		number, q.members = len(q.members), append(q.members, nil)
	}
	q.mu.Unlock()
	m.client, err = kafka.NewClient(kgo.NewClient, q.conn.Options(fmt.Sprintf("source:%d", number+1), q.defaults(),
		kgo.ShareGroup(q.Group), kgo.ConsumeTopics(q.Topics...), kgo.ShareMaxRecords(int32(size)),
		kgo.ShareMaxRecordsStrict(), kgo.MaxConcurrentFetches(0), // what is fetched ahead is locked, and has spent a delivery
		kgo.ShareAckCallback(q.onAcks), kgo.WithHooks(m, &q.dials), kgo.WithDecompressor(newBatchGuard(q.settings))))
	if err != nil {
		return err
	}
	ctx, m.retire = context.WithCancel(ctx)
	q.seat(number, m)
	q.taking.Add(1)
	q.background.Go(func() {
		defer q.seat(number, nil)
		defer m.retire()
		m.run(ctx)
	})
	return nil
}

func (q *queue) seat(number int, m *member) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.members[number] = m
}

func (m *member) run(ctx context.Context) {
	q := m.queue
	for ctx.Err() == nil {
		began := time.Now()
		m.poll(ctx)
		polled, n := time.Now(), m.collect()
		if !m.tend(ctx.Done()) {
			break
		}
		q.notePoll(n, n >= m.size, polled.Sub(began), time.Since(polled))
	}
	m.awaitFetch()
	m.collect()
	m.taking = false
	q.taking.Done()
	if !m.tend(nil) {
		<-q.taken
		m.review(true)
	}
	if err := m.client.FlushAcks(q.lastChance); err != nil {
		q.noteUnsent(err)
	}
	m.client.Shut(q.lastChance)
	late := m.takeArrived() // of a fetch that outlasted awaitFetch; the client has released them
	q.noteTaken(len(late), 0)
	q.noteFinished(0, late, chans.Closed(q.taken))
}

// poll waits for records, which come by way of OnFetchRecordBuffered. The member must hold none.
func (m *member) poll(ctx context.Context) {
	// Every record has its status by now. Should one ever not, it must come again, not be accepted by the poll.
	m.client.MarkAcks(kgo.AckRelease)
	for _, f := range m.client.PollFetches(ctx).Errors() {
		m.queue.handle(f)
	}
}

// collect puts the records that have arrived in line, and counts them.
func (m *member) collect() int {
	records := m.takeArrived()
	if len(records) == 0 {
		return 0
	}
	if len(m.hauls) == 0 {
		// The locks go with the connection, so that must not fall idle either.
		lasts := min(time.Until(records[0].AcquisitionDeadline()), kafka.Setting[time.Duration](m.queue.settings, "ConnIdleTimeout"))
		m.renewEvery = max(lasts/3, 4*reviewInterval)
		m.renewAt = time.Now().Add(m.renewEvery)
	}
	var hauls []*haul
	total := 0
	for rest := records; len(rest) > 0; {
		h, bytes := newHaul(m, rest)
		hauls, rest = append(hauls, h), rest[len(h.records):]
		total += bytes
	}
	m.setHauls(slices.Concat(m.hauls, hauls))
	m.queue.noteTaken(len(records), total)
	m.queue.enqueue(hauls)
	return len(records)
}

func (m *member) setHauls(hauls []*haul) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hauls = hauls
}

// tend acknowledges and renews until the member holds nothing. It reports false if it was stopped before that.
func (m *member) tend(stop <-chan struct{}) bool {
	ticker := time.NewTicker(reviewInterval)
	defer ticker.Stop()
	for len(m.hauls) > 0 {
		ticked := false
		select {
		case <-m.settled:
		case <-ticker.C:
			ticked = true
		case <-stop:
			return false
		case <-m.queue.host.Epoch.Context().Done():
			return false
		}
		if m.taking {
			m.collect()
		}
		// The last statuses go with the next fetch. Others would wait for a second, and hold the partition's window.
		if marked := m.review(false); len(m.hauls) > 0 && (m.round.renew || marked && ticked) {
			m.flush()
		}
	}
	return true
}

// review gives the records the statuses that are due, and reports whether there were any.
func (m *member) review(final bool) (marked bool) {
	q, in := m.queue, &m.round
	in.now, in.final, in.stopped = time.Now(), final, chans.Closed(q.taken)
	in.stopping, in.backingOff = chans.Closed(q.stopping) && !in.stopped, false
	in.renew = in.now.After(m.renewAt)
	if in.renew {
		m.renewAt = in.now.Add(m.renewEvery)
	}
	m.setHauls(slices.DeleteFunc(slices.Clone(m.hauls), func(h *haul) bool { return h.review(in) }))
	m.declareWait(in.backingOff)
	q.noteFinished(len(in.marks[kgo.AckAccept])+len(in.marks[kgo.AckReject]), in.marks[kgo.AckRelease], in.stopped)
	for status, records := range in.marks {
		if len(records) > 0 && (kgo.AckStatus(status) != kgo.AckRenew || q.terms.renews) {
			m.client.MarkAcks(kgo.AckStatus(status), records...)
			marked = true
		}
		clear(records)
		in.marks[status] = records[:0]
	}
	return marked
}

func (m *member) declareWait(waiting bool) {
	if waiting && m.endWait == nil {
		m.endWait = m.queue.host.Wait()
	} else if !waiting && m.endWait != nil {
		m.endWait()
		m.endWait = nil
	}
}

// flush also keeps a final status from overtaking a renewal: franz-go would send it twice, and the broker would refuse
// the second along with its neighbours.
func (m *member) flush() {
	ctx, cancel := context.WithTimeout(m.queue.lastChance, flushLimit)
	defer cancel()
	_ = m.client.FlushAcks(ctx) // they stay queued, and onAcks hears how they fare
}

// waitingSince returns when the member took the oldest record that it holds, or the zero time.
func (m *member) waitingSince() time.Time {
	if hauls := m.holding(); len(hauls) > 0 {
		return hauls[0].received
	}
	return time.Time{}
}

func (m *member) holding() []*haul {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.hauls
}
