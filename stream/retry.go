package stream

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
)

// A retry is the history of one value's attempts at one stage, from its first failure.
type retry struct {
	handle   *ack.Handle
	since    time.Time
	attempts int
	delay    time.Duration
	held     bool // its attempts are used up, but the stage is in an outage

	timer *time.Timer
}

// retries is a stage's account of the values that it is trying again.
type retries struct {
	// streak counts the records in a row that have used up their attempts on passing errors.
	streak atomic.Int64

	mu      sync.Mutex
	pending map[*retry]struct{}
	held    int
	outage  bool

	// splitting is true while the value in hand is a batch that is to be split if it fails, not given up.
	splitting bool
}

// failed is the one path of every error. It returns the value's history if there is to be another attempt, and nil
// once the value has been dealt with. r is nil for the first failure.
func (s *stage) failed(w *watch, h *ack.Handle, err error, r *retry) *retry {
	if errors.Is(err, errCrashed) || !h.Start() || s.run.Epoch.Ended() { // reported already, or cut short
		s.forget(r)
		h.Release()
		return nil
	}
	if r == nil {
		r = &retry{handle: h, since: time.Now()}
	}
	r.attempts++
	s.tally.failed.Add(1)
	_, fatal := errors.AsType[fatalError](err)
	if !fatal && !IsPermanent(err) && s.keep(r, err) {
		s.tally.retried.Add(1)
		return r
	}
	s.forget(r)
	if fatal {
		s.stop(h, newFailure(s, h, err, r.attempts))
	} else if !s.splitting {
		s.giveUp(w, h, err, r.attempts)
	}
	return nil
}

// keep decides whether a value that met a passing error gets another attempt, and when.
func (s *stage) keep(r *retry, err error) bool {
	_, overdue := errors.AsType[*health.MaxAgeError](err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, unavailable := errors.AsType[unavailableError](err); r.attempts >= s.backoff.Attempts && !unavailable || overdue {
		if s.failures == nil || s.outageAfter == 0 || s.splitting {
			return false
		}
		if s.streak.Load() < int64(s.outageAfter) {
			s.streak.Add(int64(r.handle.Weight()))
			s.reroute()
			return false
		}
		if !r.held {
			r.held = true
			s.held++
		}
	}
	r.delay = s.backoff.delay(r.attempts)
	if asked, ok := RetryDelay(err); ok {
		r.delay = asked
	}
	if s.pending == nil {
		s.pending = map[*retry]struct{}{}
	}
	s.pending[r] = struct{}{}
	s.updateOutage()
	return true
}

func (s *stage) succeeded(r *retry) {
	if r != nil || s.streak.Load() != 0 {
		s.recovered(r)
	}
}

func (s *stage) recovered(r *retry) {
	s.mu.Lock()
	s.streak.Store(0)
	s.reroute()
	s.updateOutage()
	s.mu.Unlock()
	s.forget(r)
}

func (s *stage) forget(r *retry) {
	if r == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.pending, r)
	if r.held {
		r.held = false
		s.held--
		s.updateOutage()
	}
}

// updateOutage pauses intake only while a value is held: its retries are what find out that the outage is over.
func (s *stage) updateOutage() {
	outage := s.held > 0 && s.streak.Load() >= int64(s.outageAfter)
	if outage == s.outage {
		return
	}
	s.outage = outage
	s.run.intake.set(outage)
	if outage {
		s.run.Log.Warn("outage: intake is paused, and failures are held and retried", "stage", s.name)
	} else {
		s.run.Log.Info("the outage is over", "stage", s.name)
	}
}

// backOff calls resume after the value's delay, or sooner if the stage no longer wants it. resume must not block.
func (s *stage) backOff(r *retry, resume func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.wantsAgain(r.handle) {
		r.delay = 0
	}
	r.timer = time.AfterFunc(r.delay, resume)
}

// sleep waits out a backoff in place.
func (s *stage) sleep(w *watch, r *retry) {
	w.leave()
	over := make(chan struct{})
	s.backOff(r, func() { close(over) })
	<-over
}

func (s *stage) endVainBackoffs() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range s.pending {
		if r.timer != nil && !s.wantsAgain(r.handle) && r.timer.Stop() {
			r.timer.Reset(0)
		}
	}
}

// eachRetried calls found with each value that the stage is trying again.
func (s *stage) eachRetried(found func(*stage, *ack.Handle)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range s.pending {
		found(s, r.handle)
	}
}

// reportRetries adds the stage's outage, or its longest retry past the max age, and reports whether it is retrying.
func (s *stage) reportRetries(snapshot *health.Snapshot) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	var oldest *retry
	for r := range s.pending {
		if oldest == nil || r.since.Before(oldest.since) {
			oldest = r
		}
	}
	switch {
	case s.outage:
		snapshot.Conditions = append(snapshot.Conditions, health.Condition{Name: "outage", Detail: fmt.Sprintf(
			"stage %q failed %d records in a row; intake is paused and %d are held", s.name, s.streak.Load(), s.held)})
	case oldest != nil && s.maxAge > 0 && time.Since(oldest.since) > s.maxAge:
		snapshot.Conditions = append(snapshot.Conditions, health.Condition{Name: "retry", Detail: fmt.Sprintf(
			"stage %q has been retrying %v for %v", s.name, oldest.handle.Origin(), time.Since(oldest.since).Round(time.Millisecond))})
	}
	return oldest != nil
}

// A gate holds sources back while any stage is in an outage.
type gate struct {
	outages atomic.Int32
	mu      sync.Mutex
	opened  chan struct{}
}

func (g *gate) set(outage bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if outage && g.outages.Add(1) == 1 {
		g.opened = make(chan struct{})
	} else if !outage && g.outages.Add(-1) == 0 {
		close(g.opened)
	}
}

func (g *gate) wait(stop <-chan struct{}) {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	select {
	case <-opened:
	case <-stop:
	}
}
