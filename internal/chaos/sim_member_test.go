//go:build synctests

package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/chans"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

// A simMember is one life of one worker.
type simMember struct {
	*stream.Pipeline
	name  string
	link  *simLink
	calls simCalls
	stop  context.CancelFunc
	done  chan struct{}
	err   error

	ran     atomic.Bool // it got as far as an assignment or a record
	leaving bool        // it was told to end
	hurt    bool        // its network has had a fault, which may end it with an error
}

// join starts a member with the transactional id, or with a new one if that is empty.
func (w *simWorld) join(id string) {
	w.lives++
	ctx, stop := context.WithCancel(context.Background())
	m := &simMember{name: id, link: newSimLink(&w.network), stop: stop, done: make(chan struct{})}
	if id == "" {
		m.name = fmt.Sprint("m", w.lives)
	}
	m.Pipeline = w.pipeline(m)
	w.members = append(w.members, m)
	w.log.Info("joins", "member", m.name)
	go func() {
		defer close(m.done)
		m.err = m.Run(ctx)
	}()
}

func (w *simWorld) source(m *simMember) simStream {
	conn := []kgo.Opt{kgo.SeedBrokers(w.Addrs...), kgo.Dialer(m.link.dial)}
	if *simClientLog {
		conn = append(conn, kgo.WithLogger(kgo.BasicLogger(w.t.Output(), kgo.LogLevelDebug, func() string {
			return time.Now().Format("04:05.000 ") + m.name + " "
		})))
	}
	config := source.Config{
		Group: simGroup, Topics: []string{simInput}, CommitInterval: w.plan.commitInterval,
		Conn:       append(conn, simProtocols[w.plan.protocol], kgo.SessionTimeout(simSession), kgo.HeartbeatInterval(time.Second)),
		OnAssigned: func(context.Context, []source.Partition) { m.ran.Store(true) },
		OnLost:     func(context.Context, []source.Partition) { w.lost.Store(true) },
	}
	switch w.plan.positions {
	case simShared:
		records := source.Share(source.ShareConfig{Conn: conn, Group: simGroup, Topics: config.Topics, DeliveryLimit: 10})
		return stream.Filter(records, func(*kgo.Record) bool { m.ran.Store(true); return true })
	case simAlone:
		config.Group, config.Name, config.Store = "", simGroup, resume.Topic("positions")
	case simInStore:
		config.Store = resume.Topic("positions")
	}
	return source.Kafka(config)
}

func (w *simWorld) pipeline(m *simMember) *stream.Pipeline {
	records := w.source(m)
	for _, stage := range w.shape.stages {
		records = stage(records, &m.calls)
	}
	to := sink.Records(simOutput)
	if w.plan.exactlyOnce {
		to = sink.ExactlyOnce(m.name, to, sink.Timeout(simTransaction))
	}
	return stream.To(records, to, stream.OnFailure(sink.DeadLetter(simLetters)), stream.Logger(w.log.With("member", m.name)),
		stream.Budget(w.plan.budget, w.plan.budgetBytes), stream.Drain(w.plan.drain), stream.MaxAge(simMaxAge))
}

func (m *simMember) ended() bool { return chans.Closed(m.done) }

// tend checks each member's liveness and each end, and starts a member in place of one that has failed.
func (w *simWorld) tend() {
	members := w.members
	w.members = nil
	for _, m := range members {
		if !m.ended() {
			w.members = append(w.members, m)
			assert.Empty(w.t, m.Snapshot().Overdue, "the liveness of %s at %v", m.name, time.Now())
			continue
		}
		w.log.Info("has ended", "member", m.name, "error", m.err)
		assert.True(w.t, w.excuses(m), "%s ended with: %v", m.name, m.err)
		if m.stop(); !m.leaving {
			w.join("")
		}
	}
	if w.t.Failed() {
		w.t.FailNow()
	}
}

// excuses reports whether the faults explain how a member has ended.
func (w *simWorld) excuses(m *simMember) bool {
	if m.err == nil {
		return m.leaving
	}
	if errors.Is(m.err, stream.ErrAbandoned) {
		return false
	}
	_, unknown := errors.AsType[*sink.UnknownOutcomeError](m.err)
	_, fenced := errors.AsType[*resume.FencedError](m.err)
	// Only starting and stopping give up on the brokers.
	atAnEnd := m.leaving || !m.ran.Load()
	return errors.Is(m.err, errSimPoison) || (m.hurt || w.hurt) && (atAnEnd || unknown) || fenced && m.leaving
}

func simLogger(t *testing.T) *slog.Logger {
	return slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.String("at", a.Value.Time().Format("04:05.000"))
		}
		return a
	}}))
}
