package txntest

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/stream"
)

func (s *setup) whole(opts ...sink.Option) stream.Sink[*kgo.Record] {
	return sink.AllOrNothing(kafkatest.Name(), sink.Records(s.to), opts...)
}

// tracked returns the input's records from a source that is not Kafka, and counts their acks.
func (s *setup) tracked(acks *atomic.Int64) records {
	all := s.Read(s.from)
	read := stream.ReadFunc[*kgo.Record](func(_ context.Context, out *stream.Emitter[*kgo.Record]) error {
		for _, r := range all {
			out.Emit(r, out.Epoch().Handle(ack.Origin{Topic: "list", Offset: r.Offset}, func(outcome error) {
				if outcome == nil {
					acks.Add(1)
				}
			}))
		}
		return nil
	})
	return stream.From(stream.SourceSpec[*kgo.Record]{
		Traits: stream.Traits{Finite: true, Redelivers: true},
		Open:   func(context.Context) (stream.Reader[*kgo.Record], error) { return read, nil },
	})
}

func TestAWholeStreamIsAllOrNothing(t *testing.T) {
	t.Parallel()
	bad := errors.New("bad")
	endings := map[string]struct {
		last func(context.Context, *kafkatest.Job) error // the call for the last record, once the others are on the broker
		want error
	}{
		"completion":    {func(context.Context, *kafkatest.Job) error { return nil }, nil},
		"failure":       {func(context.Context, *kafkatest.Job) error { return bad }, bad},
		"rollback-only": {func(ctx context.Context, _ *kafkatest.Job) error { return sink.SetRollbackOnly(ctx) }, sink.ErrRolledBack},
		"cancellation": {func(_ context.Context, job *kafkatest.Job) error {
			for job.Cancel(); job.Snapshot().Phase != health.Draining; {
				time.Sleep(time.Millisecond)
			}
			return nil
		}, stream.ErrIncomplete},
	}
	for name, ending := range endings {
		for _, fromKafka := range []bool{true, false} {
			t.Run(name+map[bool]string{true: " from Kafka", false: " from a list"}[fromKafka], func(t *testing.T) {
				t.Parallel()
				s := newSetup(t, kafkatest.New(t), 1, 200, 20)
				var acks atomic.Int64
				r, to, jobs := s.finite(s.Conn()), s.whole(), make(chan *kafkatest.Job, 1)
				if !fromKafka {
					r, to = s.tracked(&acks), s.whole(sink.Conn(s.Conn()...))
				}
				job := kafkatest.Start(t, stream.To(stream.Tap(r, func(ctx context.Context, r *kgo.Record) error {
					if number(r) < 199 {
						return nil
					}
					return ending.last(ctx, <-jobs)
				}), to, stream.Budget(50, 1<<20)))
				s.awaitWritten(199)
				require.Zero(t, acks.Load()+s.committed(), "nothing is acked before the commit")
				jobs <- job

				require.ErrorIs(t, job.Wait(), ending.want)
				s.requireNoneOpen()
				s.requireOutputs(1, func(int) bool { return ending.want == nil })
				if ending.want != nil {
					require.Zero(t, acks.Load()+s.committed())
				} else {
					kafkatest.Eventually(t, "all are acked", func() bool { return acks.Load()+s.committed() == 200 })
				}
			})
		}
	}
}

func TestAWholeStreamWithNoOutputCommitsItsOffsets(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 2, 10, 5)
	for range 2 { // the second run finds nothing to read
		none := stream.Filter(s.finite(s.Conn()), func(*kgo.Record) bool { return false })
		require.NoError(t, s.run(stream.To(none, s.whole())))
		s.AwaitNoLag(s.group, s.from)
	}
}

func TestAReducedStreamCommitsWithItsResult(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 2, 300, 5)
	total := stream.Reduce(s.finite(s.Conn()), func(sum *kgo.Record, _ *kgo.Record) (*kgo.Record, error) {
		if sum == nil {
			sum = new(kgo.Record)
		}
		sum.Value = append(sum.Value, '.')
		return sum, nil
	})
	require.NoError(t, s.run(stream.To(total, s.whole(), stream.Budget(50, 1<<20))))
	out := s.Read(s.to)
	require.Len(t, out, 1)
	require.Len(t, out[0].Value, 600)
	s.AwaitNoLag(s.group, s.from)
}

// It is not parallel, since it measures the heap.
func TestAWholeStreamNeedNotFitInMemory(t *testing.T) {
	s := newSetup(t, kafkatest.Fake(t, kfake.BlackholeProduce()), 1, 0, 1)
	const size, count = 256 << 10, 2000
	var peak uint64
	values := func(yield func(*kgo.Record) bool) {
		for i := 0; i < count && yield(&kgo.Record{Value: make([]byte, size)}); i++ {
			if i%500 == 499 {
				var memory runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&memory)
				peak = max(peak, memory.HeapAlloc)
			}
		}
	}
	to := s.whole(sink.Conn(s.Conn(kgo.ProducerBatchCompression(kgo.NoCompression()))...))
	require.NoError(t, s.run(stream.To(stream.FromSeq(values), to)))
	require.Less(t, peak, uint64(size*count/3))
}

func TestOutlastingTheTimeoutNamesTheSetting(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 1, 5, 5)
	r := stream.Map(s.finite(s.Conn()), holding(is(4), nil))
	err := s.run(stream.To(r, s.whole(sink.Timeout(time.Second)), stream.Drain(0)))
	require.ErrorContains(t, err, "raise sink.Timeout")
	require.Empty(t, s.Read(s.to))
	require.Zero(t, s.committed())
}

func TestATimeoutAboveTheBrokersNamesBothSettings(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 1, 1, 1)
	err := s.run(stream.To(s.finite(s.Conn()), s.whole(sink.Timeout(24*time.Hour))))
	require.ErrorIs(t, err, kerr.InvalidTransactionTimeout)
	require.ErrorContains(t, err, "transaction.max.timeout.ms")
}

func TestAnErrorFromAWholeCommitReachesTheCallerAndAcksNothing(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Fake(t), 1, 5, 5)
	s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.ProducerFenced, Count: -1})
	var acks atomic.Int64
	require.ErrorIs(t, s.run(stream.To(s.tracked(&acks), s.whole(sink.Conn(s.Conn()...)))), kerr.ProducerFenced)
	require.Zero(t, acks.Load())
}

func TestARebalanceFailsAWholeStream(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 2, 5, 5)
	r := stream.MapUnordered(s.finite(s.Conn()), 4, holding(is(4), nil))
	job := kafkatest.Start(t, stream.To(r, s.whole(), stream.Drain(100*time.Millisecond)))
	s.awaitWritten(8)
	s.NewClient(kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(s.from), kgo.DisableAutoCommit())
	require.ErrorContains(t, job.Wait(), "one unit of work")
	s.requireNoneOpen()
	require.Empty(t, s.Read(s.to))
}
