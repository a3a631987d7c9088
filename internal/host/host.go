// Package host is what one run of a pipeline shares with Weir's own sources and sinks. They find it in the contexts
// that the run passes them, and find each other through it, so package stream needs to know nothing of Kafka.
package host

import (
	"context"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
)

// A Host is the shared state of one run. Its fields, and what is registered with it, are set while the pipeline is
// checked and do not change afterwards.
type Host struct {
	Log    *slog.Logger
	Drain  time.Duration
	MaxAge time.Duration
	Budget Load
	// Epoch ends when the run's work is over or is cut short.
	Epoch *ack.Epoch
	// Fail stops the run with an error.
	Fail func(error)
	// Failed reports whether the run has met an error.
	Failed func() bool
	// Atomic is true if the whole stream is one unit of work. Sources then store no progress unless it is Complete.
	Atomic bool
	// Stateful names a stage with in-memory state, if there is one.
	Stateful string
	// CutOff names a stage that can complete the stream before its sources have, if there is one.
	CutOff string
	// Sources counts the sources, and Sinks names the sinks that are not failure policies.
	Sources int
	Sinks   []string
	// Requeue is set by a source that is a queue. It is offered each value that a stage has given up on, before the
	// failure policy is, and reports whether it has taken the handle over. It must not block. Such a source cannot
	// leave a record for later by stopping, so every stage then needs a policy.
	Requeue func(h *ack.Handle, err error) (taken bool)
	// Overdue, if set, is told again and again of each value that user code has held past the max age.
	Overdue func(*ack.Handle)
	// Workers is the most calls that any one stage makes at once, or 0 if no stage is concurrent.
	Workers int
	// Scopes are opened before everything else, and closed after.
	Scopes []Scope

	counter
	complete atomic.Bool
	flushes  atomic.Int32
	waits    atomic.Int32
	endWait  func()

	shared    map[reflect.Type]any
	reportMu  sync.Mutex
	reporters []func(*health.Snapshot)
	gauges    []func() int
	holders   []func()
}

// A Scope is something that encloses a run, such as a transaction.
type Scope struct {
	Name string
	// Check is called once the whole pipeline is built.
	Check func() error
	// Open and Close are both set, or neither.
	Open, Close func(context.Context) error
	// Finish, if set, is called when the stream has completed. Until it has succeeded no source hears of an ack.
	Finish func(context.Context) error
}

// A Load is an amount of records in flight.
type Load struct{ Records, Bytes int64 }

type hostKey struct{}

// New returns a host whose epoch has the values of ctx.
func New(ctx context.Context) *Host {
	h := &Host{shared: map[reflect.Type]any{}}
	h.endWait = func() { h.waits.Add(-1) }
	h.Epoch = ack.NewEpoch(context.WithValue(ctx, hostKey{}, h))
	return h
}

// From returns the host of the run that made ctx, or nil.
func From(ctx context.Context) *Host {
	h, _ := ctx.Value(hostKey{}).(*Host)
	return h
}

// Shared returns the run's one value of type T, which starts out zero.
func Shared[T any](h *Host) *T {
	t := reflect.TypeFor[T]()
	if h.shared[t] == nil {
		h.shared[t] = new(T)
	}
	return h.shared[t].(*T)
}

// Find is like Shared, but returns nil if nobody has asked for the value. It is safe once the run has begun.
func Find[T any](h *Host) *T {
	v, _ := h.shared[reflect.TypeFor[T]()].(*T)
	return v
}

// SetComplete records that the stream has run to its end without an error.
func (h *Host) SetComplete() { h.complete.Store(true) }

// Complete reports whether the stream has run to its end without an error.
func (h *Host) Complete() bool { return h.complete.Load() }

// Trusted marks a writer with Retries that settles each message exactly once, unless Write fails, and needs no Flush.
// Its messages are spared the receipts that guard against anything else.
type Trusted interface{ Trusted() }

// Withheld marks the payload of a source that honours Atomic, so that its records can be acked before the end.
type Withheld interface{ Withheld() }

// CanAckEarly reports whether every record behind the handle is of a source that honours Atomic.
func CanAckEarly(h *ack.Handle) bool {
	for source := range h.Sources() {
		payload, _ := source.Payload()
		if _, ok := payload.(Withheld); !ok {
			return false
		}
	}
	return true
}

// OnReport registers a function that adds to each snapshot, and may do so at any time. The function must answer from
// memory, from any goroutine.
func (h *Host) OnReport(report func(*health.Snapshot)) {
	h.reportMu.Lock()
	defer h.reportMu.Unlock()
	h.reporters = append(h.reporters, report)
}

// Report adds what sources and sinks know to the snapshot.
func (h *Host) Report(s *health.Snapshot) {
	h.reportMu.Lock()
	reporters := h.reporters
	h.reportMu.Unlock()
	for _, report := range reporters {
		report(s)
	}
}

// Wait declares a known reason for records not to move, until end is called, once.
func (h *Host) Wait() (end func()) {
	h.waits.Add(1)
	return h.endWait
}

// Waiting reports whether there is a known reason for records not to move.
func (h *Host) Waiting() bool { return h.waits.Load() > 0 }
