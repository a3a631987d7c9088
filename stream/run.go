package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/host"
)

// maxErrors bounds what Run returns when many calls fail together.
const maxErrors = 10

// A run is one execution of a pipeline. One goroutine builds it; after that only the fields below mu change.
type run struct {
	*host.Host
	ctx    context.Context // ends with the host's epoch
	traits Traits

	defaults    settings
	sinkOptions []Option
	names       map[string]int
	inPolicy    bool // the stages being built are those of failure policies

	stages      []*stage
	parts       []part
	lanes       []func()
	policyLanes []func()
	policies    []policyLane
	onAbort     []func()
	onExit      []func()
	volatile    bool       // some source cannot deliver its values again
	postponed   *postponed // nil unless a scope has the last word
	intake      gate
	dog         watchdog

	draining, aborted chan struct{}

	mu        sync.Mutex
	phase     health.Phase
	errs      []error
	sealed    bool // its work is committed
	stopBegan time.Time
}

// A part is a source or a sink with something to open. Parts open last to first, so that a sink has fenced its
// predecessor before a source loads its position, and close first to last.
type part struct {
	name string
	open func(context.Context) (close func(context.Context) error, err error)
}

func newRun(ctx context.Context, opts []Option) *run {
	r := &run{
		Host: host.New(ctx), defaults: defaultSettings(), names: map[string]int{}, phase: health.Starting,
		draining: make(chan struct{}), aborted: make(chan struct{}),
	}
	for _, opt := range opts {
		if opt.reach == oneStage { // the zero Option too, which the sink refuses
			r.sinkOptions = append(r.sinkOptions, opt)
		} else if err := opt.apply(&r.defaults); err != nil {
			r.refuse("%v", err)
		}
	}
	r.ctx = r.Epoch.Context()
	r.Log, r.Fail = r.defaults.log.With("pipeline", r.defaults.name), r.fail
	r.Failed = func() bool { return r.err() != nil }
	r.Drain, r.MaxAge, r.Budget = r.defaults.drain, r.defaults.maxAge, r.defaults.budget
	return r
}

func (r *run) uniqueName(name string) string {
	if r.names[name]++; r.names[name] > 1 {
		return fmt.Sprintf("%s-%d", name, r.names[name])
	}
	return name
}

// addLane registers a goroutine of the run.
func (r *run) addLane(lane func()) {
	if r.inPolicy {
		r.policyLanes = append(r.policyLanes, lane)
	} else {
		r.lanes = append(r.lanes, lane)
	}
}

// refuse notes a fault in the configuration.
func (r *run) refuse(format string, args ...any) {
	r.note(fmt.Errorf("%w: %s", ErrConfig, fmt.Sprintf(format, args...)))
}

// note adds an error to Run's result.
func (r *run) note(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && r.sealed {
		r.Log.Warn("the stream is committed in spite of an error", "error", err)
	} else if _, call := errors.AsType[*Failure](err); err != nil && (!call || len(r.errs) < maxErrors) {
		r.errs = append(r.errs, err)
	}
}

// fail stops the run with an error.
func (r *run) fail(err error) {
	r.note(err)
	r.drain()
}

func (r *run) err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.errs) == 1 {
		return r.errs[0]
	}
	return errors.Join(r.errs...)
}

// advance moves to a later phase.
func (r *run) advance(phase health.Phase) {
	order := []health.Phase{health.Starting, health.Running, health.Draining, health.Stopped}
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.Index(order, phase) > slices.Index(order, r.phase) {
		if r.phase = phase; phase == health.Draining {
			r.stopBegan = time.Now()
		}
	}
}

func (r *run) snapshot() health.Snapshot {
	s := health.Snapshot{Name: r.defaults.name}
	r.inspect(&s)
	r.describeStages(&s)
	r.Count(func(n *health.Counts) { s.Counts = *n })
	r.mu.Lock()
	defer r.mu.Unlock()
	s.Phase = r.phase
	if s.Phase == health.Running && slices.ContainsFunc(s.Conditions, func(c health.Condition) bool { return c.Starting }) {
		s.Phase = health.Starting
	}
	if s.Phase == health.Stopped {
		s.Overdue, s.Conditions = nil, nil
	}
	if len(r.errs) > 0 {
		s.Fault = &health.Fault{Err: r.errs[0]}
		if f, ok := errors.AsType[*Failure](r.errs[0]); ok {
			if s.Fault.Stage = f.Stage; len(f.Origins) > 0 {
				s.Fault.Origin = f.Origins[0]
			}
		}
	}
	return s
}
