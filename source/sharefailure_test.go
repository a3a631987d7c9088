package source_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func atOnce(_ *kgo.Record, err error) (time.Duration, bool) { return 0, !stream.IsPermanent(err) }

func fail(context.Context, *kgo.Record) error { return errPassing }

// deadLetters returns a policy, and a function that reads the offsets that it has kept.
func (q *workQueue) deadLetters() (stream.Option, func() []int64) {
	topic := q.Topic(1)
	return stream.OnFailure(sink.DeadLetter(topic)), func() (offsets []int64) {
		for _, r := range q.Read(topic) {
			letter, err := sink.ReadLetter(r)
			require.NoError(q.t, err)
			require.NotEmpty(q.t, letter.Record.Value)
			offsets = append(offsets, letter.Record.Offset)
		}
		return offsets
	}
}

func TestShareRejectsTheUndecodableAndReleasesAPassingFailure(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 9)
	q.Produce(&kgo.Record{Topic: q.topic, Value: []byte("not JSON")})
	policy, letters := q.deadLetters()
	var attempts kafkatest.Journal[time.Time]
	q.finish(kafkatest.Start(t, stream.ForEach(source.Decode(q.records(), codec.JSON[int]()), func(ctx context.Context, n int) error {
		if n != 4 {
			return nil
		}
		if attempts.Add(time.Now()); source.Record(ctx).DeliveryCount() == 1 {
			return stream.RetryAfter(errPassing, time.Second)
		}
		return nil
	}, q.options(policy)...)))
	require.Equal(t, []int64{9}, letters())
	q.requireSent(9, reject)
	q.requireSent(4, release, accept)
	require.GreaterOrEqual(t, attempts.All()[1].Sub(attempts.All()[0]), time.Second)
	require.Equal(t, 11, q.calls.Len())
}

func TestShareLastDeliveryGoesToThePolicy(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	policy, letters := q.deadLetters()
	q.finish(q.start(1, fail, policy))
	require.Equal(t, []int32{1, 2, 3, 4, 5}, q.deliveries(0))
	require.Equal(t, []int64{0}, letters())
	q.requireSent(0, release, release, release, release, reject)
}

func TestShareRecoverDecides(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	q.Recover = func(r *kgo.Record, err error) (time.Duration, bool) {
		return 0, errors.Is(err, errPassing) && r.DeliveryCount() < 2
	}
	q.finish(q.start(1, fail))
	q.requireSent(0, release, reject)
	require.Equal(t, 1, q.failures.Len())
}

func TestSharePanicInRecoverStopsTheRunAndKeepsTheRecord(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	q.Recover = func(*kgo.Record, error) (time.Duration, bool) { panic("no plan") }
	var panicked *stream.PanicError
	require.ErrorAs(t, q.start(2, fail).Wait(), &panicked)
	q.requireSent(0, release)
}

func TestShareRecordIsNotRejectedUnlessThePolicyHasIt(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	broken := stream.Each(func(context.Context, *stream.Failure) error { return errors.New("no room") })
	job := q.start(1, func(context.Context, *kgo.Record) error { return stream.Permanent(errPassing) }, stream.OnFailure(broken))
	require.ErrorContains(t, job.Wait(), "no room")
	q.requireSent(0, release)
}

func TestShareJudgesEachMemberOfABatchByItsOwnDelivery(t *testing.T) {
	for name, flatten := range map[string]bool{"batch": false, "parts of a batch": true} {
		t.Run(name, func(t *testing.T) {
			q := newWorkQueue(t, longLock, 1, 1)
			q.DeliveryLimit, q.Recover, q.Clients, q.PollSize = 2, atOnce, 1, 10
			first := q.inbox() // spends a delivery of offset 0
			first.First(1)
			first.Stop()
			q.Produce(kafkatest.Numbered(q.topic, 0, 1, 1)...)

			// Pairing by hand does not depend on what one fetch brings.
			q.Clients, q.PollSize = 2, 1
			batches := stream.Transform(q.records(), func(_ context.Context, out stream.Output[*kgo.Record, []*kgo.Record]) (stream.Writer[*kgo.Record], error) {
				return &pairer{out: out}, nil
			})
			failing := stream.Map(batches, func(context.Context, []*kgo.Record) (*kgo.Record, error) { return nil, errPassing })
			if flatten {
				failing = stream.Tap(stream.Flatten(batches), fail)
			}
			policy, letters := q.deadLetters()
			q.finish(kafkatest.Start(t, stream.To(failing, stream.Discard[*kgo.Record](), q.options(policy)...)))
			require.Equal(t, []int64{0}, letters())
			q.requireSent(0, release, reject)
			q.requireSent(1, release, accept)
		})
	}
}

// A pairer joins its first two messages, and acks the others.
type pairer struct {
	out  stream.Output[*kgo.Record, []*kgo.Record]
	seen []stream.Message[*kgo.Record]
}

func (p *pairer) Write(_ context.Context, m stream.Message[*kgo.Record]) error {
	switch p.seen = append(p.seen, m); len(p.seen) {
	case 1:
		return nil
	case 2:
		return p.out.Forward(p.seen, []*kgo.Record{p.seen[0].Value, m.Value})
	}
	return m.Ack()
}

func (*pairer) Flush(context.Context) error { return nil }
func (*pairer) Close(context.Context) error { return nil }

func TestShareForkIsReleasedIfOnePartFails(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	parts := stream.FlatMap(q.records(), func(context.Context, *kgo.Record) ([]int, error) { return []int{0, 1, 2}, nil })
	q.finish(kafkatest.Start(t, stream.ForEach(parts, func(ctx context.Context, part int) error {
		if part == 1 && source.Record(ctx).DeliveryCount() == 1 {
			return errPassing
		}
		return nil
	}, q.options()...)))
	q.requireSent(0, release, accept)
}

func TestShareForkWithMixedFailuresReachesThePolicyOnOneDelivery(t *testing.T) {
	permanent := stream.Permanent(errors.New("bad part"))
	failWith := func(err error) stream.Sink[*kgo.Record] {
		return stream.Each(func(context.Context, *kgo.Record) error { return err })
	}
	for fork, to := range map[string]func(first, second error) stream.Sink[*kgo.Record]{
		"Broadcast": func(first, second error) stream.Sink[*kgo.Record] {
			return stream.Broadcast(failWith(first), failWith(second))
		},
		"FlatMap": func(first, second error) stream.Sink[*kgo.Record] {
			return stream.Through(func(records stream.Stream[*kgo.Record]) stream.Stream[error] {
				return stream.FlatMap(records, func(context.Context, *kgo.Record) ([]error, error) { return []error{first, second}, nil })
			}, stream.Each(func(_ context.Context, part error) error { return part }))
		},
	} {
		for order, c := range map[string]struct {
			first, second error
			delivery      int32
			sent          []kgo.AckStatus
		}{
			"permanent first": {permanent, errPassing, 1, []kgo.AckStatus{reject}},
			"passing first":   {errPassing, permanent, 5, []kgo.AckStatus{release, release, release, release, reject}},
		} {
			t.Run(fork+", "+order, func(t *testing.T) {
				q := newWorkQueue(t, longLock, 1, 1)
				q.Recover = atOnce
				var deliveries kafkatest.Journal[int32]
				note := stream.Each(func(ctx context.Context, _ *stream.Failure) error {
					deliveries.Add(source.Record(ctx).DeliveryCount())
					return nil
				})
				letters := q.Topic(1)
				policy := stream.OnFailure(stream.Broadcast(note, sink.DeadLetter(letters)))
				q.finish(kafkatest.Start(t, stream.To(q.records(), to(c.first, c.second), q.options(policy)...)))
				require.Len(t, q.Read(letters), 1)
				require.Equal(t, []int32{c.delivery, c.delivery}, deliveries.All(), "one failure for each part")
				q.requireSent(0, c.sent...)
			})
		}
	}
}

func TestShareOutageArchivesNoHealthyRecord(t *testing.T) {
	q := newWorkQueue(t, shortLock, 1, 40)
	var over atomic.Bool
	var heldAt atomic.Int64
	job := q.start(8, func(_ context.Context, r *kgo.Record) error {
		if over.Load() {
			return nil
		}
		heldAt.Store(r.Offset)
		return errPassing
	}, stream.MaxAge(time.Second))
	job.Await("the outage is noticed", waitingFor("outage"))
	began := time.Now()
	job.Await("it has outlasted the lock and the max age", func(s health.Snapshot) bool {
		require.NoError(t, health.Live(s))
		return time.Since(began) > 2*shortLock
	})
	require.Contains(t, q.tap.Sent(heldAt.Load()), renew)
	over.Store(true)
	q.finish(job)
	require.Empty(t, q.failures.All())
	require.LessOrEqual(t, q.calls.Len(), 50, "only the failures that showed the outage were released")
	for offset := range int64(40) {
		q.awaitSent(offset, accept, 1)
	}
}

func TestShareUnsettledRecordFailsLivenessAndIsReleasedButForItsLastDelivery(t *testing.T) {
	q := newWorkQueue(t, shortLock, 1, 1)
	q.DeliveryLimit = 2
	in := q.inbox(stream.MaxAge(200 * time.Millisecond))
	last := in.First(2)[1]
	var overdue *health.MaxAgeError
	require.ErrorAs(t, health.Live(in.Snapshot()), &overdue)
	require.Equal(t, ack.Origin{Topic: q.topic}, overdue.Origin)
	q.awaitSent(0, renew, len(q.tap.Sent(0))+3)
	q.requireSent(0, release)
	require.NoError(t, last.Ack())
	q.finish(in.Job)
	q.requireSent(0, release, accept)
}

func TestShareKeepsARecordThatHasMovedOnSinceItWasOverdue(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	slow, open := gate(succeed)
	in := kafkatest.Receive(t, stream.Tap(q.records(), slow, stream.MaxAge(100*time.Millisecond)), q.options()...)
	in.Await("the call is overdue", func(s health.Snapshot) bool { return len(s.Overdue) > 0 })
	open()
	m := in.First(1)[0]
	kafkatest.Eventually(t, "the lock is due", func() bool { return len(q.tap.Sent(0)) > 0 })
	require.Equal(t, renew, q.tap.Sent(0)[0])
	require.NoError(t, m.Ack())
	q.finish(in.Job)
	q.requireFirstDeliveriesOnly()
}

func TestShareReportsARefusedAcknowledgement(t *testing.T) {
	q := newWorkQueue(t, shortLock, 1, 1)
	proxy := q.Proxy()
	q.ShareConfig.Conn, q.Clients = proxy.Conn(), 1
	in := q.inbox()
	m := in.First(1)[0]
	heal := proxy.Refuse()
	in.Await("the outage shows", waitingFor("broker"))
	require.NoError(t, health.Live(in.Snapshot()))
	require.NoError(t, m.Ack())
	heal()
	in.Await("the refusal is counted", func(s health.Snapshot) bool { return s.RefusedAcks > 0 })
	require.Positive(t, in.Snapshot().Counts.CommitFailures)
	require.Contains(t, q.log.String(), "did not take some acknowledgements")
	require.NoError(t, in.First(2)[1].Ack())
	in.Await("it is ready again", ready)
	q.finish(in.Job)
}

func TestShareWaitsOutConnectionsCutBeforeItsClientsFirstAnswers(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	proxy, traps := q.Proxy(), make(chan *kafkatest.Trap, 1)
	q.ShareConfig.Conn = proxy.Conn()
	q.Hooks = func(client string) []kgo.Hook {
		if client == "source" { // the probe is over, and no other client has connected
			traps <- proxy.Drop(kafkatest.Request, kmsg.ApiVersions, kafkatest.Every)
		}
		return nil
	}
	job := q.start(1, succeed)
	job.Await("the outage shows", waitingFor("broker"))
	require.NoError(t, health.Live(job.Snapshot()))
	(<-traps).Release()
	job.Await("it is ready", ready)
	q.finish(job)
	q.requireFirstDeliveriesOnly()
}

func TestShareLeavesTheOneDeadLetterToTheBrokerIfThePolicySkips(t *testing.T) {
	t.Parallel()
	c := kafkatest.Real(t)
	letters := c.NamedTopic("dlq."+kafkatest.Name(), 1, "errors.deadletterqueue.group.enable=true")
	group := c.ShareGroup("errors.deadletterqueue.topic.name="+letters, "errors.deadletterqueue.copy.record.enable=true")
	q := workQueueOn(t, c, group, c.Filled(1, 1))
	q.Recover = atOnce
	q.finish(q.start(1, fail))
	kafkatest.Eventually(t, "the broker has written its letter", func() bool { return c.Ends(letters)[0] > 0 })
	kept := c.Read(letters)
	require.Len(t, kept, 1)
	require.Equal(t, "0", string(kept[0].Value))
	require.Contains(t, q.log.String(), "a dead letter of its own")
}

func TestShareBackoffKeepsTheLockAndDoesNotFailLiveness(t *testing.T) {
	q := newWorkQueue(t, shortLock, 1, 1)
	job := q.start(1, func(context.Context, *kgo.Record) error { return stream.RetryAfter(errPassing, time.Hour) }, stream.MaxAge(time.Second))
	q.awaitSent(0, renew, 5)
	require.NoError(t, health.Live(job.Snapshot()))
	require.Equal(t, []int32{1}, q.deliveries(0))
}
