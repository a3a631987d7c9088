package source_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/stream"
)

func TestShareStopFinishesAllThatWasTaken(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 20)
	q.Clients, q.PollSize = 1, 20
	call, open := gate(succeed)
	job := q.start(1, call)
	job.Await("all is taken", func(s health.Snapshot) bool { return s.InFlight == 20 })
	job.Cancel()
	job.Await("it says what is in flight", func(health.Snapshot) bool { return q.log.Len() > 0 })
	require.Contains(t, q.log.String(), "in_flight=20")
	open()
	job.Stop()
	q.finish()
	q.requireFirstDeliveriesOnly()
	require.Contains(t, q.log.String(), "released=0")
}

func TestShareRollingRestartSpendsNoDelivery(t *testing.T) {
	q := newWorkQueue(t, longLock, 2, 3000)
	for range 6 {
		before, job := q.calls.Len(), q.start(4, takes(10*time.Millisecond))
		job.Await("it is at work", func(health.Snapshot) bool { return q.calls.Len() > before+20 })
		job.Stop()
	}
	q.finish(q.start(64, succeed))
	q.requireFirstDeliveriesOnly()
}

func TestShareStopFinishesTheFetchUnderWay(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 0)
	proxy := q.Proxy()
	q.ShareConfig.Conn, q.Clients, q.PollSize = proxy.Conn(kgo.FetchMaxWait(3*time.Second)), 1, 10
	job := q.start(1, succeed)
	job.Await("it is ready", ready)
	trap := proxy.Hold(kafkatest.Request, kmsg.ShareFetch, 1)
	trap.Await(1)
	q.Produce(kafkatest.Numbered(q.topic, 0, 5, 5)...)
	job.Cancel()
	job.Await("it drains", func(s health.Snapshot) bool { return s.Phase == health.Draining })
	trap.Release()
	job.Stop()
	q.requireFirstDeliveriesOnly()
}

func TestShareFetchThatOutlastsTheDrainIsNoAbandonedCall(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 0)
	q.ShareConfig.Conn = q.Cluster.Conn(kgo.FetchMaxWait(3 * time.Second))
	job := q.start(1, succeed, stream.Drain(0))
	job.Await("its second fetch has just begun", ready)
	job.Stop()
}

// A slowPoll keeps the first poll with a record from returning until its client has sent another fetch.
type slowPoll struct{ sent, atRecord atomic.Int64 }

func (p *slowPoll) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if kmsg.Key(key) == kmsg.ShareFetch {
		p.sent.Add(1)
	}
}

func (p *slowPoll) OnFetchRecordBuffered(*kgo.Record) { p.atRecord.CompareAndSwap(0, p.sent.Load()) }

func (p *slowPoll) OnFetchRecordUnbuffered(*kgo.Record, bool) {
	for limit := time.Now().Add(kafkatest.Patience); p.sent.Load() == p.atRecord.Load() && time.Now().Before(limit); {
		time.Sleep(time.Millisecond)
	}
}

func TestShareWorksOnAFetchThatAPollStartedAsItReturned(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	q.ShareConfig.Conn, q.Clients, q.PollSize = q.Cluster.Conn(q.tap.Dialer(), kgo.FetchMaxWait(8*time.Second)), 1, 1
	q.Hooks = func(string) []kgo.Hook { return []kgo.Hook{new(slowPoll)} }
	in := q.inbox()
	in.First(1)
	q.Produce(kafkatest.Numbered(q.topic, 0, 1, 1)...)
	require.NoError(t, in.First(2)[1].Ack()) // while the first is held, so that there is no poll
	q.awaitSent(1, accept, 1)
	in.Stop()
	q.requireSent(0, release)
	q.requireSent(1, accept)
}

func TestShareTakesLittleForSlowWorkers(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1000)
	job, most := q.start(2, takes(500*time.Millisecond)), 0
	job.Await("some are done", func(s health.Snapshot) bool {
		most = max(most, s.InFlight)
		return q.calls.Len() >= 24
	})
	job.Stop()
	require.LessOrEqual(t, most, 20)
	require.Zero(t, job.Snapshot().InFlight)
}

func TestShareStopNamesARecordThatItLeavesOnItsLastDelivery(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	q.DeliveryLimit = 1
	job := q.start(1, hang, stream.Drain(0))
	job.Await("the call has begun", func(health.Snapshot) bool { return q.calls.Len() == 1 })
	job.Stop()
	require.Regexp(t, `level=ERROR .*archive.* partition=0 offset=0 delivery=1`, q.log.String())
	require.Empty(t, q.failures.All(), "cancellation is not failure")
}

func TestShareStopDoesNotWaitOutABackoff(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	job := q.start(1, func(context.Context, *kgo.Record) error { return stream.RetryAfter(errPassing, time.Hour) }, stream.Drain(time.Hour))
	job.Await("the call has begun", func(health.Snapshot) bool { return q.calls.Len() == 1 })
	job.Stop()
	q.requireSent(0, release)
}

func TestShareStopReportsAcknowledgementsThatFailed(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	proxy := q.Proxy()
	q.ShareConfig.Conn = proxy.Conn()
	in := q.inbox(stream.Drain(time.Minute))
	m := in.First(1)[0]
	in.Cancel()
	in.Await("it drains", func(s health.Snapshot) bool { return s.Phase == health.Draining })
	proxy.Refuse()
	require.NoError(t, m.Ack())
	require.ErrorContains(t, in.Wait(), "finished records may be delivered again")
}
