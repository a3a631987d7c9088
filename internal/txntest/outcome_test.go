package txntest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestARevokeDuringAWholeCommitDoesNotHideIt(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 2, 5, 5)
	proxy, revoked := s.Proxy(), make(chan struct{}, 2)
	end := proxy.Hold(kafkatest.Reply, kmsg.EndTxn, 1)
	config := s.config(s.Conn())
	config.UntilEnd, config.OnRevoked = true, func(context.Context, []source.Partition) { revoked <- struct{}{} }
	job := kafkatest.Start(t, stream.To(source.Kafka(config), s.whole(sink.Conn(proxy.Conn()...))))
	end.Await(1)
	s.NewClient(kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(s.from), kgo.DisableAutoCommit())
	<-revoked
	end.Release()
	require.NoError(t, job.Wait())
	s.requireOutputs(1, nil)
}

func TestAWholeCommitEndsWithinTheLimitOfAStop(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Fake(t), 1, 5, 5)
	proxy := s.Proxy()
	proxy.Drop(kafkatest.Reply, kmsg.EndTxn, 1000)
	began := time.Now()
	err := s.run(stream.To(s.finite(s.Conn()), s.whole(sink.Conn(proxy.Conn()...)), stream.Drain(0)))
	require.ErrorAs(t, err, new(*sink.UnknownOutcomeError))
	require.Less(t, time.Since(began), time.Minute, "the limit is 8 s after the drain's")
}

func TestAnOutageBeforeTheOffsetsAreTakenIsNoUnknownOutcome(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Real(t), 1, 10, 10) // on kfake a timeout kills the producer
	proxy := s.Proxy()
	offsets := proxy.Drop(kafkatest.Request, kmsg.TxnOffsetCommit, 1000)
	job := kafkatest.Start(t, stream.To(s.endless(), s.once(sink.Conn(proxy.Conn()...), sink.Timeout(time.Second))))
	offsets.Await(1)
	heal := proxy.Refuse()
	offsets.Release()
	require.Never(t, func() bool { return job.Snapshot().Phase != health.Running }, 8*time.Second, 50*time.Millisecond)
	heal()
	s.AwaitNoLag(s.group, s.from)
	job.Stop()
	s.requireOutputs(1, nil)
}

func TestAProducerThatTheBrokerHasForgottenGoesOn(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.TxnOffsetCommit} {
		t.Run(key.Name(), func(t *testing.T) {
			t.Parallel()
			s := newSetup(t, kafkatest.Fake(t), 1, 10, 10)
			expired := s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: kerr.InvalidProducerIDMapping, Count: 1})
			require.NoError(t, s.run(stream.To(s.finite(s.Conn()), s.once())))
			require.Equal(t, 1, expired.Hits())
			s.requireOutputs(1, nil)
		})
	}
}

func TestAFatalErrorFreesASinkThatWaitsForRoom(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Fake(t), 1, 2, 2)
	s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: s.to, Err: kerr.InvalidRecord, Count: -1})
	err := s.run(stream.To(stream.FlatMap(s.endless(), times(100)), s.once(), stream.Budget(10, 1<<20), stream.Drain(time.Hour)))
	require.ErrorIs(t, err, kerr.InvalidRecord)
}

func TestEachRecordOfALargeBatchGetsOneDeadLetter(t *testing.T) {
	t.Parallel()
	const size = 17_000
	s := newSetup(t, kafkatest.Fake(t), 1, size, 5)
	parts := stream.FlatMap(stream.Batch(s.finite(s.Conn()), size, time.Hour), func(_ context.Context, b []*kgo.Record) ([]*kgo.Record, error) {
		return b[:2], nil
	})
	failing := stream.Tap(parts, func(context.Context, *kgo.Record) error { return stream.Permanent(errors.New("bad")) })
	dead := s.Topic(1)
	require.NoError(t, s.run(stream.To(failing, s.once(sink.Timeout(time.Minute)), stream.OnFailure(sink.DeadLetter(dead)))))
	require.Len(t, s.Read(dead), size)
}
