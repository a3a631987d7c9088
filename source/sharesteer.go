package source

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// steerInterval is also about the longest that a batch holds a record which a member is waiting for.
	steerInterval = 100 * time.Millisecond
	sampleSpan    = 400 * time.Millisecond
	flushPulse    = 5 * time.Millisecond
)

// A course is what is to become of a member.
type course uint8

const (
	staying  course = iota
	outgrown        // it leaves once the new members have joined
	leaving
)

// steer keeps the members in step with the pipeline's pace, until ctx ends.
func (q *queue) steer(ctx context.Context) {
	p := newPace(q.ShareConfig, q.host.Workers, q.host.Budget)
	ticker := time.NewTicker(steerInterval)
	defer ticker.Stop()
	q.muster(ctx, p)
	for began := time.Now(); ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		members := q.roster()
		// Only in pulses: with several members one is nearly always waiting, and every batch would be of one.
		if stalled(members, steerInterval) > 0 {
			end := q.host.Flush()
			time.Sleep(flushPulse)
			end()
		}
		if span := time.Since(began); span >= sampleSpan {
			began = began.Add(span)
			s := q.takeSample(span)
			if settleIn(members) {
				s.stalled = stalled(members, soon) // those that are leaving too: they keep their partitions till then
				p.learn(s)
				q.muster(ctx, p)
			}
		}
	}
}

// settleIn finishes the last change of members, and reports whether that was over before the sample began.
func settleIn(members []*member) (steady bool) {
	if slices.ContainsFunc(members, func(m *member) bool { return m.course == staying && !m.joined.Load() }) {
		return false
	}
	steady = true
	for _, m := range members {
		if m.course == outgrown {
			m.dismiss()
			steady = false
		}
	}
	return steady
}

func (m *member) dismiss() {
	m.course = leaving
	m.retire()
}

// muster starts and dismisses members to suit the pace.
func (q *queue) muster(ctx context.Context, p *pace) {
	members, kept := q.roster(), 0
	// Those that are leaving may hold a record for ever, and must not pile up.
	spare := 2*max(maxClients, q.Clients) - len(members)
	for _, m := range members {
		switch fit := p.compare(m.size); {
		case m.course != staying:
		case kept == p.clients, fit > 0 && spare > 0:
			m.dismiss()
		case fit < 0 && spare >= p.clients:
			m.course = outgrown
		default:
			kept++
		}
	}
	if kept < p.clients && spare > 0 {
		q.host.Log.Debug("adding members", "clients", p.clients, "poll_size", p.size())
	}
	for range min(p.clients-kept, spare) {
		if err := q.addMember(ctx, p.size()); err != nil {
			q.host.Fail(fmt.Errorf("source: %w", err))
			return
		}
	}
}

func (q *queue) roster() []*member {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(q.members), func(m *member) bool { return m == nil })
}

// stalled counts the members that have waited for the pipeline for longer than the limit.
func stalled(members []*member, limit time.Duration) (n int) {
	for _, m := range members {
		if since := m.waitingSince(); !since.IsZero() && time.Since(since) > limit {
			n++
		}
	}
	return n
}

func (q *queue) takeSample(span time.Duration) (s sample) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s, q.sample = q.sample, sample{}
	if q.emitting.Load() {
		s.emitting += time.Since(q.emitBegan)
		q.emitBegan = time.Now()
	}
	s.span, s.inFlight, s.partitions, s.groupSize = span, int(q.held.Load()), len(q.partitions), q.groupSize
	return s
}

func (q *queue) notePoll(records int, full bool, fetching, working time.Duration) {
	if records == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sample.polls++
	q.sample.polled += records
	q.sample.fetching += fetching
	q.sample.working += working
	if full {
		q.sample.full++
	}
}

func (q *queue) noteTaken(records, bytes int) {
	q.held.Add(int64(records))
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sample.taken += records
	q.sample.bytes += bytes
}

func (q *queue) noteFinished(done int, released []*kgo.Record, stopped bool) {
	q.held.Add(-int64(done + len(released)))
	if stopped {
		q.left.Add(int64(len(released)))
	}
	for _, r := range released {
		if q.terms.isLast(r) {
			q.host.Log.Error("a record is left unfinished on its last delivery, so the broker will archive it", coordinates(r)...)
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sample.finished += done
}
