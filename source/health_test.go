package source_test

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/stream"
)

func TestLivenessCountsTimeInACallAndNotInLine(t *testing.T) {
	t.Parallel()
	const maxAge = 2 * time.Second
	s := newScene(t, 1, 30)
	call, open := gate(s.work)
	job := s.each(func(ctx context.Context, r *kgo.Record) error {
		if r.Offset == 30 {
			return call(ctx, r)
		}
		return s.slowWork(maxAge/20)(ctx, r)
	}, stream.MaxAge(maxAge))
	job.Await("the line is done", func(state health.Snapshot) bool {
		require.NoError(t, health.Live(state))
		return s.done.Len() == 30
	})
	s.fill(0, 5)
	job.Await("liveness fails", func(s health.Snapshot) bool { return health.Live(s) != nil })
	var overdue *health.MaxAgeError
	require.ErrorAs(t, job.Check(t.Context()), &overdue)
	require.Equal(t, ack.Origin{Topic: s.topic, Offset: 30}, overdue.Origin)
	require.Equal(t, "each", overdue.Stage)
	require.Greater(t, overdue.Age, maxAge)
	open()
	s.awaitNoLag()
	job.Await("it recovers", ready)
}

func TestOverdueMessageFailsLivenessWhileOthersFlow(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 1)
	in := s.inbox(stream.MaxAge(200 * time.Millisecond))
	in.Await("liveness fails", func(s health.Snapshot) bool { return health.Live(s) != nil })
	s.fill(0, 4)
	in.Ack(5, 0)
	require.ErrorContains(t, in.Check(t.Context()), "partition 0 offset 0")
	require.NoError(t, in.All()[0].Ack())
	in.Await("it recovers", ready)
	s.awaitCommit(0, 5)
}

func TestSpareAndIdleMembersAreReady(t *testing.T) {
	t.Parallel()
	rebalancers(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 0, protocol)
		members := []*kafkatest.Job{s.each(s.work), s.each(s.work), s.each(s.work)}
		kafkatest.Eventually(t, "all are ready, and one is spare", func() bool {
			var owned []int
			for _, member := range members {
				if state := member.Snapshot(); ready(state) {
					owned = append(owned, len(state.Partitions))
				}
			}
			return slices.Equal(slices.Sorted(slices.Values(owned)), []int{0, 1, 1})
		})
	})
}

func TestOutageFailsReadinessOnlyAndIsWaitedOut(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 1, 5)
		proxy := s.connect(protocol)
		job := s.each(s.work, stream.MaxAge(time.Second))
		s.awaitNoLag()
		heal := proxy.Refuse()
		s.fill(0, 5)
		job.Await("readiness fails", func(state health.Snapshot) bool {
			require.NoError(t, health.Live(state))
			return waitingFor("broker")(state)
		})
		require.ErrorContains(t, health.Ready(job.Snapshot()), "refused")
		heal()
		s.awaitNoLag()
		job.AwaitPartitions(1)
		// The outage may have outlasted the session, which costs a replay.
		require.Equal(t, kafkatest.Span(0, 10), slices.Compact(slices.Sorted(slices.Values(s.worked(0)))))
	})
}

func TestStopDuringAnOutageReturnsAndNamesTheCommit(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 5)
	s.CommitInterval = time.Hour
	proxy := s.connect()
	in := s.inbox()
	in.Ack(5)
	proxy.Refuse()
	in.Cancel()
	require.ErrorContains(t, in.Wait(), "committing for group")
}

func TestSnapshotDescribesEachPartition(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	in := s.inbox()
	in.Ack(10, 3, 7)
	want := health.Partition{Topic: s.topic, Committed: 3, End: 10, Lag: 7, DoneAhead: 5, BehindGap: 5, InFlight: 2, Oldest: 3, HeldBy: "manual"}
	matches := func(state health.Snapshot) bool {
		got := state.Partitions[0]
		require.Positive(t, got.OldestAge)
		got.OldestAge = 0
		return got == want && state.InFlight == 2
	}
	in.Await("the state is reported", matches)
	in.Stop()
	require.True(t, matches(in.Snapshot()), "left at shutdown: %+v", in.Snapshot())
}

func TestLagGrowsWhileThePipelineIsBlocked(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 1)
	job := s.each(hang)
	job.Await("it is blocked", func(s health.Snapshot) bool { return s.InFlight == 1 })
	s.fill(0, 20)
	job.Await("lag shows", func(s health.Snapshot) bool { return s.Partitions[0].Lag == 21 })
}

// Not parallel, since it counts goroutines.
func TestRunLeavesNoGoroutines(t *testing.T) {
	s := newScene(t, 2, 10)
	s.rest()
	s.committed()
	before := runtime.NumGoroutine()
	for range 3 {
		s.Group = kafkatest.Name()
		in := s.inbox()
		in.Ack(20, 5)
		in.Stop()
	}
	kafkatest.Eventually(t, "the clients' goroutines have ended", func() bool {
		stacks := make([]byte, 1<<20)
		text := string(stacks[:runtime.Stack(stacks, true)])
		require.NotContains(t, text, "weir/source.(*")
		return !strings.Contains(text, "kgo.(*groupConsumer)") && runtime.NumGoroutine() <= before+3 // kfake keeps one for each group
	})
}
