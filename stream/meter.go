package stream

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/health"
)

const (
	// A goroutine times a stage's calls about once in timingGap, and at least one call in maxStride.
	timingGap = 50 * time.Microsecond
	maxStride = 1024
)

// A tally is a stage's account of its work.
type tally struct {
	failed, retried, givenUp atomic.Int64
	workers                  int
	meters                   []*meter     // one for each goroutine that calls the stage
	backlogs                 []func() int // the values that wait for it

	mu      sync.Mutex
	latency health.Histogram
}

// A meter counts one goroutine's calls of one stage, with no atomic write or clock read for most of them. The goroutine
// publishes the count when it times a call and when it leaves its watch.
type meter struct {
	calls int64
	// due is the count at which the next call is timed. The watchdog resets it, so that a quick stage which turns slow
	// does not go unseen for a whole stride.
	due       atomic.Int64
	published atomic.Int64

	stride  int64 // 0 before the first call
	timedAt time.Time

	// The tally's lock guards these. The calls after the last timed one are taken to be as long as it.
	recorded int64 // the calls that are in the histogram
	last     time.Duration
	timing   bool // a timed call has not returned yet

	_ [48]byte // to two cache lines
}

func (m *meter) isDue() bool { return m.calls >= m.due.Load() }

// skip counts a call that need not be timed, or reports false.
func (m *meter) skip() bool {
	if m.isDue() {
		return false
	}
	m.calls++
	return true
}

// count is for a stage that makes no calls to be timed. It notes that the stage has taken n values.
func (s *stage) count(w *watch, n int) {
	m := &s.meter
	if m.calls += int64(n); m.calls > m.due.Load() {
		m.publishUntimed(w)
	}
}

func (m *meter) publishUntimed(w *watch) {
	m.pace(w, time.Now())
	m.due.Store(m.calls + m.stride - 1)
	w.publish()
}

// pace sets the stride by how soon the last one was used up. It never looks at the call that is about to be timed,
// which would bias that call's weight.
func (m *meter) pace(w *watch, now time.Time) {
	if m.stride == 0 {
		w.meters = append(w.meters, m)
	}
	if gap := now.Sub(m.timedAt); gap < timingGap {
		m.stride = min(2*m.stride, maxStride)
	} else {
		m.stride = max(1, m.stride/int64(gap/timingGap))
	}
	if m.timedAt = now; w.progress != nil {
		w.progress()
	}
}

// startTiming counts a call that is to be timed.
func (t *tally) startTiming(w *watch, m *meter) (began time.Time) {
	m.pace(w, time.Now())
	m.due.Store(m.calls + m.stride)
	t.mu.Lock()
	t.latency.Add(m.last, m.calls-m.recorded)
	m.recorded, m.timing = m.calls, true
	t.mu.Unlock()
	m.calls++
	w.publish()
	return m.timedAt
}

func (t *tally) endTiming(m *meter, began time.Time) {
	took := time.Since(began)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latency.Add(took, 1)
	m.recorded, m.last, m.timing = m.calls, took, false
}

// publish shows the goroutine's counts.
func (w *watch) publish() {
	for _, m := range w.meters {
		if m.published.Load() != m.calls {
			m.published.Store(m.calls)
		}
	}
}

// timeNext has the next call on each goroutine timed.
func (t *tally) timeNext() {
	for _, m := range t.meters {
		if m.due.Load() != 0 {
			m.due.Store(0)
		}
	}
}

// describe returns the stage's state, but for Busy.
func (s *stage) describe() health.Stage {
	t := &s.tally
	d := health.Stage{
		Name: s.name, Workers: t.workers,
		Failures: t.failed.Load(), Retries: t.retried.Load(), GivenUp: t.givenUp.Load(),
	}
	for _, backlog := range t.backlogs {
		d.Queued += backlog()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	d.Latency = t.latency
	for _, m := range t.meters {
		calls := m.published.Load()
		if d.Calls += calls; m.recorded > 0 && calls > m.recorded && !m.timing {
			d.Latency.Add(m.last, calls-m.recorded)
		}
	}
	return d
}
