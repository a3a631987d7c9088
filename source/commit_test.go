package source_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	"github.com/weir/weir/resume"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func TestCommitStopsAtAHeldRecord(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	in := s.inbox()
	in.Ack(10, 3)
	s.awaitPosition(3, ack.Range{From: 4, To: 10})
	in.Abort()
	require.ErrorIs(t, errors.Join(in.Wait(), in.All()[3].Ack()), ack.ErrStale)
	require.Equal(t, []int64{3}, s.rest())
	require.Equal(t, ack.Position{Offset: 10}, s.position())
}

func TestCommitWaitsForEveryPartOfARecord(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 2)
	in := kafkatest.Receive(t, stream.FlatMap(s.records(), func(context.Context, *kgo.Record) ([]int, error) { return []int{0, 1, 2}, nil }))
	parts := in.First(6)
	for _, i := range []int{0, 2, 3, 4, 5} {
		require.NoError(t, parts[i].Ack())
	}
	s.awaitPosition(0, ack.Range{From: 1, To: 2})
	require.NoError(t, parts[1].Ack())
	require.ErrorIs(t, parts[1].Ack(), ack.ErrSettled)
	s.awaitPosition(2)
}

func TestErrorsSkipNothingButAnUndecodableRecord(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 3, 5)
	s.Produce(&kgo.Record{Topic: s.topic, Partition: 1, Value: []byte("{")})
	s.fill(1, 5)
	fetches := s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.UnknownServerError})
	commits := s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownServerError})
	var skipped kafkatest.Journal[*stream.Failure]
	kafkatest.Start(t, stream.ForEach(source.Decode(s.records(), codec.JSON[int]()),
		func(ctx context.Context, _ int) error { return s.work(ctx, source.Record(ctx)) }, stream.OnFailure(stream.Ignore(skipped.Add))))
	s.awaitNoLag()
	require.Equal(t, 2, fetches.Hits()+commits.Hits())
	require.Equal(t, kafkatest.Span(0, 5), s.worked(0))
	require.Equal(t, append(kafkatest.Span(0, 5), kafkatest.Span(6, 11)...), s.worked(1))
	require.Equal(t, kafkatest.Span(0, 5), s.worked(2))
	require.Equal(t, 1, skipped.Len())
	require.Equal(t, []ack.Origin{{Topic: s.topic, Partition: 1, Offset: 5}}, skipped.All()[0].Origins)
}

func TestFailureResumesAtTheFailedRecord(t *testing.T) {
	t.Parallel()
	errBad := errors.New("bad")
	for name, fail := range map[string]func() error{"error": func() error { return errBad }, "panic": func() error { panic(errBad) }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, 2, 100)
			s.Commit(s.Group, s.topic, 0, 90, "")
			s.Commit(s.Group, s.topic, 1, 5, "")
			s.CommitInterval = time.Hour
			err := s.each(func(ctx context.Context, r *kgo.Record) error {
				if r.Partition == 1 {
					return fail()
				}
				return s.work(ctx, r)
			}, stream.Name("charge")).Wait()
			require.ErrorIs(t, err, errBad)
			require.ErrorContains(t, err, fmt.Sprintf("failed on topic %q partition 1 offset 5", s.topic))
			require.Equal(t, map[int32]int64{0: 90 + int64(s.done.Len()), 1: 5}, s.committed())
		})
	}
}

func TestCommitPassesAbortedRecordsAckedInReverse(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 2)
	for range 2 {
		s.Begin(s.numbered(0, 2)...)(kgo.TryAbort)
		s.fill(0, 1)
	}
	in := s.inbox()
	require.Equal(t, []int64{0, 1, 5, 9}, in.Offsets(4))
	for _, m := range slices.Backward(in.First(4)) {
		require.NoError(t, m.Ack())
	}
	s.awaitPosition(10)
}

func TestLagReachesZeroBehindAMarker(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	job := s.each(s.work)
	s.Begin(s.numbered(0, 3)...)(kgo.TryCommit)
	s.awaitCommit(0, 4)
	s.Begin(s.numbered(0, 3)...)(kgo.TryAbort)
	s.awaitCommit(0, 8)
	job.Await("it reports no lag", func(s health.Snapshot) bool { return s.Partitions[0].Committed == 8 && s.Partitions[0].Lag == 0 })
	require.Equal(t, kafkatest.Span(0, 3), s.worked(0))
}

func TestFilteredAndSkippedRecordsAreCommitted(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	records := s.numbered(0, 100)
	records[40].Value = []byte("{")
	s.Produce(records...)
	kept := stream.Filter(source.Decode(s.records(), codec.JSON[int]()), func(n int) bool { return n < 90 })
	err := stream.To(kept, stream.Discard[int]()).Run(s.Context())
	require.ErrorContains(t, err, `stage "decode" failed`)
	require.Equal(t, ack.Position{Offset: 40}, s.position())
	kafkatest.Start(t, stream.To(kept, stream.Discard[int](), stream.OnFailure(stream.Ignore(nil))))
	s.awaitPosition(100)
}

func TestFailedCommitIsRetriedWithoutNewTraffic(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 1, 10)
	in := s.inbox()
	in.First(10)
	fault := s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownServerError, Count: -1})
	in.Ack(10)
	in.Await("readiness fails", waitingFor("commit"))
	require.NoError(t, health.Live(in.Snapshot()))
	fault.Remove()
	s.awaitCommit(0, 10)
	in.Await("it is ready again", ready)
}

func TestLastCommitIsRetried(t *testing.T) {
	t.Parallel()
	for _, cause := range []*kerr.Error{kerr.CoordinatorNotAvailable, kerr.RebalanceInProgress} {
		s := fakeScene(t, 1, 10)
		s.CommitInterval = time.Hour
		in := s.inbox()
		in.Ack(10)
		s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: cause, Count: 3})
		in.Stop()
		require.Equal(t, map[int32]int64{0: 10}, s.committed())
	}
}

func TestStopReportsALastCommitThatFailed(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 1, 10)
	s.CommitInterval = time.Hour
	in := s.inbox()
	in.Ack(10)
	s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	in.Cancel()
	require.ErrorIs(t, in.Wait(), kerr.GroupAuthorizationFailed)
}

func TestDelayedCommitDoesNotOvertakeLaterOnes(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 100)
	s.CommitInterval = time.Millisecond
	proxy := s.connect()
	trap, leave := proxy.Hold(kafkatest.Request, kmsg.OffsetCommit, 1), proxy.Hold(kafkatest.Request, kmsg.LeaveGroup, 1)
	in := s.inbox()
	in.Ack(100, kafkatest.Span(10, 100)...)
	trap.Await(1)
	in.Ack(100, kafkatest.Span(0, 10)...)
	in.Cancel()
	time.AfterFunc(300*time.Millisecond, trap.Release)
	time.AfterFunc(600*time.Millisecond, leave.Release) // until it has left, the broker takes the member's commits
	require.NoError(t, in.Wait())
	require.Equal(t, map[int32]int64{0: 100}, s.committed())
}

// A hookedStore calls before ahead of each save, which then fails with its error.
type hookedStore struct {
	resume.Store
	before func(context.Context) error
}

func (s hookedStore) Open(ctx context.Context, consumer resume.Consumer) (resume.Session, error) {
	session, err := s.Store.Open(ctx, consumer)
	return hookedSession{session, s.before}, err
}

type hookedSession struct {
	resume.Session
	before func(context.Context) error
}

func (s hookedSession) Save(ctx context.Context, positions map[resume.Key]resume.Position) error {
	if err := s.before(ctx); err != nil {
		return err
	}
	return s.Session.Save(ctx, positions)
}

func TestStopGivesACommitUnderWayTwoSecondsAndThenCancelsIt(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 1, 1)
	var saves kafkatest.Journal[context.Context]
	var cancelled time.Time
	s.Store = hookedStore{resume.Topic("positions"), func(ctx context.Context) error {
		saves.Add(ctx)
		if saves.Len() > 1 {
			return nil
		}
		<-ctx.Done()
		cancelled = time.Now()
		return ctx.Err()
	}}
	job := s.each(s.work)
	job.Await("a commit is under way", func(health.Snapshot) bool { return saves.Len() == 1 })
	stopped := time.Now()
	job.Stop()
	require.GreaterOrEqual(t, cancelled.Sub(stopped), 2*time.Second)
	require.ErrorIs(t, saves.All()[0].Err(), context.Canceled, "it must not run to its own deadline")
	require.Empty(t, s.rest())
}

func TestCommitsAreThrottledAndSilentWhenIdle(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 1, 300)
	s.CommitInterval = 200 * time.Millisecond
	commits := s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Observe: true, Count: -1})
	began := time.Now()
	job := s.each(s.slowWork(time.Millisecond))
	job.Await("all is committed", func(s health.Snapshot) bool { return len(s.Partitions) == 1 && s.Partitions[0].Committed == 300 })
	sent := commits.Hits()
	require.LessOrEqual(t, sent, int(time.Since(began)/s.CommitInterval))
	job.Stop()
	require.Equal(t, sent, commits.Hits())
}

func TestStopFinishesStartedWorkAndCommitsBeforeItReturns(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 1, 100, protocol)
		s.CommitInterval = time.Hour
		var running atomic.Int32
		call, open := gate(s.work)
		job := s.byKey(20, func(ctx context.Context, r *kgo.Record) error { running.Add(1); return call(ctx, r) })
		job.Await("20 are running", func(health.Snapshot) bool { return running.Load() == 20 })
		job.Cancel()
		job.Await("it drains", func(s health.Snapshot) bool { return s.Phase == health.Draining })
		open()
		job.Stop()
		require.GreaterOrEqual(t, s.done.Len(), 20)
		require.ElementsMatch(t, kafkatest.Span(0, 100), append(s.worked(0), s.rest()...))
	})
}

func TestAbortCancelsCallsAndCommitsWhatWasDone(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	s.CommitInterval = time.Hour
	var failures kafkatest.Journal[*stream.Failure]
	hung := make(chan struct{})
	job := s.each(func(ctx context.Context, r *kgo.Record) error {
		if r.Offset < 4 {
			return nil
		}
		close(hung)
		return hang(ctx, r)
	}, stream.Drain(time.Hour), stream.OnFailure(stream.Ignore(failures.Add)))
	<-hung
	job.Abort()
	require.NoError(t, job.Wait())
	require.Empty(t, failures.All())
	require.Equal(t, ack.Position{Offset: 4}, s.position())
}

func TestCommitsNeverFallWhenAPartitionComesBack(t *testing.T) {
	t.Parallel()
	rebalancers(t, func(t *testing.T, protocol kgo.Opt) {
		s := fakeScene(t, 2, 2000, protocol)
		var commits [2]kafkatest.Journal[int64]
		s.Fake.ControlKey(kmsg.OffsetCommit.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			for _, p := range req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions {
				commits[p.Partition].Add(p.Offset)
			}
			return nil, nil, false
		})
		a := s.each(s.slowWork(time.Millisecond))
		s.awaitWork(50)
		b := s.each(s.slowWork(time.Millisecond))
		b.AwaitPartitions(1)
		b.Stop()
		s.awaitNoLag()
		for partition := range commits {
			require.NotEmpty(t, commits[partition].All())
			require.True(t, slices.IsSorted(commits[partition].All()), "%v", commits[partition].All())
		}
		require.Zero(t, a.Snapshot().InFlight)
		s.requireOnce()
	})
}
