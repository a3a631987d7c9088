package ack_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/chans"
)

// A model follows a tracker with one entry for each record, and no cleverness.
type model struct {
	*rand.Rand
	tracker  *ack.Tracker
	stored   ack.Position
	payload  payload
	entries  []*entry
	values   []*value // the open handles
	next     int64
	failedAt int64
	quiet    <-chan struct{} // set once closed
	ended    bool
}

type entry struct {
	offset  int64
	open    int  // the open handles that stand for it
	spoiled bool // one of them was not acked
}

type value struct {
	handle  *ack.Handle
	entries []*entry
	started bool
}

func (m *model) track() {
	var offsets []int64
	for n := 1 + m.IntN(6); len(offsets) < n; m.next++ {
		if hole := m.IntN(4) == 0; !hole && !m.stored.Covers(m.next) {
			offsets = append(offsets, m.next)
		}
	}
	block := m.tracker.Track(offsets, &m.payload)
	for i, offset := range offsets {
		e := &entry{offset: offset, spoiled: m.quiet != nil || m.ended}
		if m.entries = append(m.entries, e); !e.spoiled {
			e.open = 1
			m.values = append(m.values, &value{handle: block.At(i), entries: []*entry{e}})
		}
	}
}

func (m *model) take() *value {
	i := m.IntN(len(m.values))
	v := m.values[i]
	m.values = slices.Delete(m.values, i, i+1)
	return v
}

func (m *model) settled(v *value, outcome error) {
	for _, e := range v.entries {
		e.open--
		e.spoiled = e.spoiled || outcome != nil || m.ended
		if outcome == errBroken && !m.ended { //nolint:errorlint // it is never wrapped
			m.failedAt = min(m.failedAt, e.offset)
		}
	}
}

func (m *model) settle(outcome error) {
	v := m.take()
	_ = settle(v.handle, outcome) // the position shows whether it counted
	m.settled(v, outcome)
}

func (m *model) fork(t *testing.T) {
	v, n := m.take(), m.IntN(4)
	parts, ok := v.handle.Fork(n)
	require.Equal(t, !m.ended, ok)
	for i := 0; ok && i < n; i++ {
		m.values = append(m.values, &value{parts.At(i), v.entries, true})
		for _, e := range v.entries {
			e.open++
		}
	}
	m.settled(v, nil)
}

func (m *model) join() {
	a, b := m.take(), m.take()
	m.values = append(m.values, &value{ack.Join([]*ack.Handle{a.handle, b.handle}), slices.Concat(a.entries, b.entries), true})
}

func (m *model) close() {
	m.quiet = m.tracker.Close()
	m.values = slices.DeleteFunc(m.values, func(v *value) bool {
		if !v.started {
			m.settled(v, ack.ErrReleased)
		}
		return !v.started
	})
}

func (m *model) step(t *testing.T) {
	switch roll := m.IntN(200); {
	case roll < 30 || len(m.values) < 2:
		m.track()
	case roll < 35:
		m.next += m.Int64N(4)
		m.tracker.Advance(m.next)
	case roll < 55:
		v := m.values[m.IntN(len(m.values))]
		require.Equal(t, !m.ended, v.handle.Start())
		v.started = v.started || !m.ended
	case roll < 70:
		m.fork(t)
	case roll < 80:
		m.join()
	case roll < 82:
		m.settle(ack.ErrReleased)
	case roll < 84:
		m.settle(errBroken)
	case roll < 86:
		m.close()
	case roll < 87:
		m.tracker.End(errRevoked)
		m.ended = true
	default:
		m.settle(nil)
	}
}

func (m *model) check(t *testing.T) {
	done := make([]bool, max(m.next, m.stored.End()))
	for i := range done {
		offset := int64(i)
		done[i] = offset < m.failedAt && (offset < m.next || m.stored.Covers(offset))
	}
	var unsettled []int64
	open := 0
	for _, e := range m.entries {
		done[e.offset] = done[e.offset] && e.open == 0 && !e.spoiled
		if e.open > 0 {
			open++
		}
		if e.open > 0 || m.ended && e.spoiled {
			unsettled = append(unsettled, e.offset)
		}
	}
	require.Equal(t, positionOf(0, done), m.tracker.Position())
	require.Equal(t, m.next, m.tracker.Next())
	got := m.tracker.Unsettled()
	require.Len(t, unsettled, got.Count)
	if got.Count > 0 {
		require.Equal(t, unsettled[0], got.Oldest)
	}
	if m.quiet != nil {
		require.Equal(t, open == 0, chans.Closed(m.quiet))
	}
	if m.ended {
		open = 0
	}
	require.Equal(t, len(m.entries)-open, m.payload.released)
}

// positionOf returns the position in which all below base is done, and base+i is if done[i].
func positionOf(base int64, done []bool) ack.Position {
	p := ack.Position{Offset: base}
	for i, isDone := range done {
		switch offset := base + int64(i); {
		case !isDone:
		case offset == p.Offset:
			p.Offset++
		case done[i-1]:
			p.Done[len(p.Done)-1].To++
		default:
			p.Done = append(p.Done, ack.Range{From: offset, To: offset + 1})
		}
	}
	return p
}

// scatter returns n flags in runs of random lengths.
func scatter(r *rand.Rand, n int) []bool {
	flags, flag, stickiness := make([]bool, n), false, 1+r.IntN(12)
	for i := range flags {
		flag = flag != (r.IntN(stickiness) == 0)
		flags[i] = flag
	}
	return flags
}

func TestTheTrackerAgreesWithANaiveModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 1))
			stored := positionOf(r.Int64N(5), scatter(r, r.IntN(60)))
			m := &model{Rand: r, tracker: newTracker(stored), stored: stored, next: stored.Offset, failedAt: math.MaxInt64}
			for range 100 {
				m.step(t)
				m.check(t)
			}
			for len(m.values) > 0 {
				m.settle(nil)
			}
			m.check(t)
		})
	}
}
