package txntest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func counting(r records, calls *atomic.Int64) records {
	return stream.Tap(r, func(context.Context, *kgo.Record) error { calls.Add(1); return nil })
}

func TestPassingAbortsAreRetriedFromMemory(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]kfake.Fault{
		"markers":   {Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.ConcurrentTransactions},
		"rebalance": {Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.IllegalGeneration},
		"abortable": {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TransactionAbortable},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSetup(t, kafkatest.Fake(t), 2, 100, 5)
			fault.Count = 3
			injected := s.Fake.Fault(fault)
			var calls atomic.Int64
			require.NoError(t, s.run(stream.To(counting(s.finite(s.Conn()), &calls), s.once())))
			require.Equal(t, 3, injected.Hits())
			require.EqualValues(t, 200, calls.Load())
			s.requireOutputs(1, nil)
		})
	}
}

func TestAbortsAreRetriedForABoundedTime(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Fake(t), 1, 10, 5)
	s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.ConcurrentTransactions, Count: -1})
	job := kafkatest.Start(t, stream.To(s.endless(), s.once(sink.Timeout(500*time.Millisecond))))
	job.Await("readiness fails, but not liveness", func(h health.Snapshot) bool {
		return h.Phase == health.Running && health.Ready(h) != nil && health.Live(h) == nil
	})
	require.ErrorContains(t, job.Wait(), "every transaction for 6s was aborted")
	require.Empty(t, s.Read(s.to))
}

func TestAFailedProduceNeverCommits(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Fake(t), 1, 50, 50)
	s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: s.to, Partitions: []int32{1}, Err: kerr.InvalidRecord, Count: -1})
	config := s.config(s.Conn())
	config.UntilEnd, config.CommitInterval = true, time.Hour
	err := s.run(stream.To(source.Kafka(config), s.once(sink.Timeout(5*time.Minute)), stream.OnFailure(stream.Ignore(nil))))
	require.ErrorIs(t, err, kerr.InvalidRecord)
	s.requireNoneOpen()
	require.Empty(t, s.Read(s.to))
	require.Zero(t, s.committed())
}

func TestAnErrorFromTheAbortIsJoinedWithItsCause(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Fake(t), 1, 50, 50)
	s.Fake.Fault(
		kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: s.to, Err: kerr.InvalidRecord, Count: -1},
		kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.TransactionalIDAuthorizationFailed, Count: -1})
	err := s.run(stream.To(s.endless(), s.once()))
	require.ErrorIs(t, err, kerr.InvalidRecord)
	require.ErrorIs(t, err, kerr.TransactionalIDAuthorizationFailed)
}

func TestAFencedProducerStopsAndDoesNotFenceBack(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Real(t), 1, 10, 10) // kfake lets a fenced producer go on
	id, proxy := kafkatest.Name(), s.Proxy()
	offsets := proxy.Hold(kafkatest.Request, kmsg.TxnOffsetCommit, 1)
	job := kafkatest.Start(t, stream.To(source.Kafka(s.config(proxy.Conn())), sink.ExactlyOnce(id, sink.Records(s.to))))
	offsets.Await(1)
	successor := s.NewClient(kgo.TransactionalID(id))
	require.NoError(t, successor.BeginTransaction())
	offsets.Release()

	err := job.Wait()
	require.ErrorIs(t, err, kerr.ProducerFenced)
	_, unknown := errors.AsType[*sink.UnknownOutcomeError](err)
	require.False(t, unknown, "%v", err)
	require.Empty(t, s.Read(s.to))
	require.NoError(t, successor.ProduceSync(s.Context(), &kgo.Record{Topic: s.Topic(1)}).FirstErr())
	require.NoError(t, successor.EndTransaction(s.Context(), kgo.TryCommit))

	require.NoError(t, s.run(stream.To(s.finite(s.Conn()), sink.ExactlyOnce(id, sink.Records(s.to)))))
	s.requireOutputs(1, nil)
}

func TestACommitWithNoAnswerIsUnknownAndNothingIsResent(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 1, 10, 10)
	proxy := s.Proxy()
	proxy.Drop(kafkatest.Reply, kmsg.EndTxn, 1000)
	err := s.run(stream.To(source.Kafka(s.config(proxy.Conn())), s.once(sink.Timeout(2*time.Second))))
	var unknown *sink.UnknownOutcomeError
	require.ErrorAs(t, err, &unknown)
	require.NotEmpty(t, s.Read(s.to), "the broker did commit")

	require.NoError(t, s.run(stream.To(s.finite(s.Conn()), s.once())))
	s.requireOutputs(1, nil)
}

func TestALateEndRequestCannotEndALaterTransaction(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 1, 20, 20)
	id, proxy, older := kafkatest.Name(), s.Proxy(), kgo.MaxVersions(kversion.V3_7_0())
	late := proxy.Hold(kafkatest.Request, kmsg.EndTxn, 1000)
	err := s.run(stream.To(source.Kafka(s.config(proxy.Conn(older))), sink.ExactlyOnce(id, sink.Records(s.to), sink.Timeout(2*time.Second))))
	var unknown *sink.UnknownOutcomeError
	require.ErrorAs(t, err, &unknown)

	// The first run's commit arrives in the middle of the second run's transaction, which is then aborted.
	before := s.Ends(s.to)
	second := kafkatest.Start(t, stream.To(stream.Map(s.finite(s.Conn(older)), holding(is(19), nil)), sink.AllOrNothing(id, sink.Records(s.to))))
	s.awaitWritten(before[0] + before[1] + 19)
	late.Release()
	require.Never(t, func() bool { return s.committed() > 0 }, 500*time.Millisecond, 50*time.Millisecond)
	second.Abort()
	require.ErrorIs(t, second.Wait(), stream.ErrIncomplete)
	require.Empty(t, s.Read(s.to))
}

func TestATransactionThatTimesOutIsRetried(t *testing.T) {
	t.Parallel()
	for _, late := range []kmsg.Key{kmsg.TxnOffsetCommit, kmsg.EndTxn} {
		t.Run(late.Name(), func(t *testing.T) {
			t.Parallel()
			s := newSetup(t, kafkatest.Real(t), 1, 10, 10) // on kfake a timeout kills the producer
			proxy := s.Proxy()
			trap := proxy.Hold(kafkatest.Request, late, 1)
			var calls atomic.Int64
			job := kafkatest.Start(t, stream.To(counting(source.Kafka(s.config(proxy.Conn())), &calls), s.once(sink.Timeout(4*time.Second))))
			trap.Await(1)
			s.requireNoneOpen()
			trap.Release()
			s.AwaitNoLag(s.group, s.from)
			job.Stop()
			require.EqualValues(t, 10, calls.Load())
			s.requireOutputs(1, nil)
		})
	}
}

func TestAnOutageInMidTransactionIsWaitedOut(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.TxnOffsetCommit, kmsg.EndTxn} {
		t.Run(key.Name(), func(t *testing.T) {
			t.Parallel()
			s := newSetup(t, kafkatest.New(t), 2, 100, 5)
			proxy := s.Proxy()
			reply := proxy.Hold(kafkatest.Reply, key, 1)
			job := kafkatest.Start(t, stream.To(source.Kafka(s.config(proxy.Conn())), s.once(sink.Timeout(time.Minute))))
			reply.Await(1)
			heal := proxy.Refuse()
			reply.Release()
			job.Await("readiness fails", func(h health.Snapshot) bool { return len(h.Conditions) > 0 })
			require.NoError(t, job.Check(t.Context()))
			heal()
			s.Produce(kafkatest.Numbered(s.from, 0, 5, 5)...)
			s.AwaitNoLag(s.group, s.from)
			job.Stop()
			s.requireOutputs(1, nil)
		})
	}
}
