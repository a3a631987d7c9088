package host

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/weir/weir/health"
)

// lastingFailure is how long commits must have failed for readiness to fail.
const lastingFailure = 2 * time.Second

// ErrClosed is the result of a commit once commits have failed for good, which has been reported to the run.
var ErrClosed = errors.New("nothing more can be committed")

// A Throttle commits at intervals, one commit at a time, and after a failure tries again without waiting for traffic.
type Throttle struct {
	hurry   chan struct{}
	failure atomic.Pointer[error] // set while the failure is lasting
}

// NewThrottle returns a throttle whose lasting failures show in the host's readiness. The host may be nil.
func NewThrottle(h *Host) *Throttle {
	t := &Throttle{hurry: make(chan struct{}, 1)}
	if h != nil {
		h.OnReport(func(s *health.Snapshot) {
			if err := t.failure.Load(); err != nil {
				s.Conditions = append(s.Conditions, health.Condition{Name: "commit", Detail: (*err).Error()})
			}
		})
	}
	return t
}

// Hurry asks for the next commit now, unless a failed one is waiting to be tried again.
func (t *Throttle) Hurry() {
	select {
	case t.hurry <- struct{}{}:
	default:
	}
}

// Run calls commit until ctx ends or commit returns ErrClosed. It calls warn when a failure has become lasting.
func (t *Throttle) Run(ctx context.Context, interval time.Duration, commit func() error, warn func(error)) {
	timer := time.NewTimer(interval)
	defer timer.Stop()
	var failingSince time.Time
	for hurry := t.hurry; ; {
		select {
		case <-timer.C:
		case <-hurry:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		switch err := commit(); {
		case err == nil:
			failingSince, hurry = time.Time{}, t.hurry
			t.failure.Store(nil)
			timer.Reset(interval - time.Since(began))
		case errors.Is(err, ErrClosed):
			return
		default:
			failingSince, hurry = cmp.Or(failingSince, began), nil
			failing := time.Since(failingSince)
			if failing > lastingFailure && t.failure.Swap(&err) == nil {
				warn(err)
			}
			timer.Reset(min(20*time.Millisecond+failing/2, time.Second))
		}
	}
}
