package source_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

const (
	longLock  = 30 * time.Second
	shortLock = 2 * time.Second

	accept, release, reject, renew = kgo.AckAccept, kgo.AckRelease, kgo.AckReject, kgo.AckRenew
)

var errPassing = errors.New("try again")

// A workQueue is a topic and a share group. The pipelines that it starts have its ShareConfig as it is at that moment.
type workQueue struct {
	*kafkatest.Cluster
	source.ShareConfig
	t     *testing.T
	topic string

	tap      kafkatest.AckTap
	calls    kafkatest.Journal[*kgo.Record]
	failures kafkatest.Journal[*stream.Failure]
	log      logLines
}

type logLines struct{ kafkatest.Journal[string] }

func (l *logLines) Write(line []byte) (int, error) {
	l.Add(string(line))
	return len(line), nil
}

func (l *logLines) String() string { return strings.Join(l.All(), "") }

func newWorkQueue(t *testing.T, lock time.Duration, partitions int32, n int) *workQueue {
	t.Parallel()
	c, group := kafkatest.NewShare(t, lock)
	return workQueueOn(t, c, group, c.Filled(partitions, n))
}

func workQueueOn(t *testing.T, c *kafkatest.Cluster, group, topic string) *workQueue {
	q := &workQueue{Cluster: c, t: t, topic: topic}
	q.ShareConfig = source.ShareConfig{Conn: c.Conn(q.tap.Dialer()), Group: group, Topics: []string{topic}}
	return q
}

// records notes each delivery.
func (q *workQueue) records() stream.Stream[*kgo.Record] {
	return stream.Tap(source.Share(q.ShareConfig), func(_ context.Context, r *kgo.Record) error { q.calls.Add(r); return nil })
}

func (q *workQueue) options(opts ...stream.Option) []stream.Option {
	return append([]stream.Option{stream.OnFailure(stream.Ignore(q.failures.Add)), stream.Logger(slog.New(slog.NewTextHandler(&q.log, nil)))}, opts...)
}

func (q *workQueue) start(workers int, fn func(context.Context, *kgo.Record) error, opts ...stream.Option) *kafkatest.Job {
	return kafkatest.Start(q.t, stream.To(q.records(), stream.EachByKey(workers, source.Key, fn), q.options(opts...)...))
}

func (q *workQueue) inbox(opts ...stream.Option) *kafkatest.Inbox[*kgo.Record] {
	return kafkatest.Receive(q.t, q.records(), q.options(opts...)...)
}

// finish waits until the group is done with the topic, and stops the jobs.
func (q *workQueue) finish(jobs ...*kafkatest.Job) {
	q.t.Helper()
	q.AwaitNoShareLag(q.Group, q.topic)
	for _, job := range jobs {
		job.Stop()
	}
}

// deliveries returns the delivery counts with which an offset has come.
func (q *workQueue) deliveries(offset int64) (counts []int32) {
	for _, r := range q.calls.All() {
		if r.Offset == offset {
			counts = append(counts, r.DeliveryCount())
		}
	}
	return counts
}

// requireFirstDeliveriesOnly checks that every record has come once, and had not been delivered before.
func (q *workQueue) requireFirstDeliveriesOnly() {
	q.t.Helper()
	got := map[int32][]int64{}
	for _, r := range q.calls.All() {
		require.EqualValues(q.t, 1, r.DeliveryCount(), "partition %d offset %d", r.Partition, r.Offset)
		got[r.Partition] = append(got[r.Partition], r.Offset)
	}
	for partition, end := range q.Ends(q.topic) {
		require.Equal(q.t, kafkatest.Span(0, end), slices.Sorted(slices.Values(got[partition])))
	}
}

// requireSent checks the final statuses that were sent for an offset.
func (q *workQueue) requireSent(offset int64, want ...kgo.AckStatus) {
	q.t.Helper()
	require.Equal(q.t, want, slices.DeleteFunc(q.tap.Sent(offset), func(s kgo.AckStatus) bool { return s == renew }), "offset %d", offset)
}

func (q *workQueue) awaitSent(offset int64, status kgo.AckStatus, times int) {
	q.t.Helper()
	kafkatest.Eventually(q.t, status.String()+" is sent", func() bool {
		return len(slices.DeleteFunc(q.tap.Sent(offset), func(s kgo.AckStatus) bool { return s != status })) >= times
	})
}

func succeed(context.Context, *kgo.Record) error { return nil }

func takes(d time.Duration) func(context.Context, *kgo.Record) error {
	return func(ctx context.Context, _ *kgo.Record) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestShareAcceptsEveryRecordOnce(t *testing.T) {
	q := newWorkQueue(t, longLock, 3, 2000)
	job := q.start(8, func(ctx context.Context, r *kgo.Record) error {
		if source.Record(ctx) != r {
			return stream.Fatal(errors.New("the context has another record"))
		}
		return nil
	})
	job.Await("health shows that all is done", func(s health.Snapshot) bool {
		return ready(s) && len(s.Partitions) == 3 && !slices.ContainsFunc(s.Partitions, func(p health.Partition) bool {
			return p.End != 2000 || p.Lag > 0 || p.Committed < 0
		})
	})
	q.finish(job)
	q.requireFirstDeliveriesOnly()
	q.requireSent(1999, accept, accept, accept)
	require.Zero(t, job.Snapshot().InFlight)
}

func TestShareNeverAcceptsARecordThatIsStillHeld(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 50)
	q.PollSize = 10
	first := q.inbox()
	for i := range 50 { // all but one go on, through other clients
		if m := first.First(i + 1)[i]; m.Value.Offset != 3 {
			require.NoError(t, m.Ack())
		}
	}
	q.awaitSent(4, accept, 1)
	q.awaitSent(49, accept, 1)
	q.requireSent(3)
	require.Equal(t, 1, first.Snapshot().InFlight)
	first.Stop()
	require.Equal(t, 1, first.Snapshot().InFlight)
	require.Contains(t, q.log.String(), "released=1")

	q.finish(q.start(1, succeed))
	require.Equal(t, []int32{1, 2}, q.deliveries(3))
	require.Equal(t, 51, q.calls.Len())
}

func TestShareHeldRecordDoesNotHoldUpItsClientsOtherPartitions(t *testing.T) {
	q := newWorkQueue(t, longLock, 3, 0)
	q.Produce(kafkatest.Numbered(q.topic, 0, 1, 1)...)
	in := q.inbox()
	in.First(1)
	for partition := range int32(3) {
		q.Produce(kafkatest.Numbered(q.topic, partition, 5, 5)...)
	}
	for i := 1; i < 16; i++ {
		require.NoError(t, in.First(i + 1)[i].Ack())
	}
	q.requireFirstDeliveriesOnly()
}

// The backlog makes polls grow, so the member that holds the record is replaced. It keeps its partitions until it leaves.
func TestShareHeldRecordOfAReplacedMemberHoldsUpNoPartition(t *testing.T) {
	q := newWorkQueue(t, longLock, 8, 300)
	var held atomic.Bool
	var done atomic.Int64
	q.start(8, func(ctx context.Context, _ *kgo.Record) error {
		if !held.Swap(true) {
			<-ctx.Done()
		}
		done.Add(1)
		return nil
	}, stream.MaxAge(0))
	kafkatest.Eventually(t, "all the others are done", func() bool { return done.Load() >= 8*300-1 })
}

func TestShareCallLongerThanTheLockRunsOnce(t *testing.T) {
	q := newWorkQueue(t, shortLock, 1, 4)
	q.finish(q.start(4, takes(5*time.Second)), q.start(4, takes(5*time.Second)))
	q.requireFirstDeliveriesOnly()
	require.Contains(t, q.tap.Sent(0), renew)
	q.requireSent(0, accept)
}

func TestShareRecordHasOneFinalStatus(t *testing.T) {
	q := newWorkQueue(t, shortLock, 1, 1)
	in := q.inbox()
	m := in.First(1)[0]
	q.awaitSent(0, renew, 1)
	require.NoError(t, m.Ack())
	require.ErrorIs(t, m.Nack(stream.Permanent(errPassing)), ack.ErrSettled)
	q.finish()
	require.ErrorIs(t, m.Nack(errPassing), ack.ErrSettled)
	in.Stop()
	q.requireSent(0, accept)
	sent := q.tap.Sent(0)
	require.Equal(t, accept, sent[len(sent)-1])
	require.Empty(t, q.failures.All())
	require.Zero(t, in.Snapshot().RefusedAcks)
	require.Zero(t, in.Snapshot().Counts.CommitFailures)
	require.Positive(t, in.Snapshot().Counts.Commits)
}

func TestShareMessagesAreAcceptedReleasedOrRejectedByHand(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 3)
	job := kafkatest.Start(t, stream.To(q.records(), stream.Manual(func(m stream.Message[*kgo.Record]) {
		go func() {
			switch r := m.Value; {
			case r.Offset == 1 && r.DeliveryCount() == 1:
				_ = m.Nack(errPassing)
			case r.Offset == 2:
				_ = m.Nack(stream.Permanent(errPassing))
			default:
				_ = m.Ack()
			}
		}()
	}), q.options()...))
	q.finish(job)
	q.requireSent(0, accept)
	q.requireSent(1, release, accept)
	q.requireSent(2, reject)
}

func TestShareBatchDoesNotWaitForRecordsThatCannotCome(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 200)
	q.Clients, q.PollSize = 2, 20
	held := stream.Filter(q.records(), func(r *kgo.Record) bool { return r.Offset%10 == 0 })
	q.finish(kafkatest.Start(t, stream.To(stream.Batch(held, 1000, time.Hour), stream.Discard[[]*kgo.Record](), q.options()...)))
	q.requireFirstDeliveriesOnly()
	q.requireSent(1, accept) // filtered
}

func TestShareWorksAcrossBrokers(t *testing.T) {
	t.Parallel()
	c := kafkatest.Fake(t, threeBrokers(shortLock)...)
	q := workQueueOn(t, c, c.ShareGroup(), c.Filled(9, 6))
	q.Clients, q.PollSize = 1, 100
	q.finish(q.start(64, takes(3*time.Second)))
	q.requireFirstDeliveriesOnly()
}
