package source_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/stream"
)

// slowCommit outlasts the second that a run gives cancelled calls to return.
const slowCommit = 2 * time.Second

func TestStopWaitsForTheCommitOfARevoke(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 2, 5)
	s.CommitInterval = time.Hour
	commit := s.connect().Hold(kafkatest.Request, kmsg.OffsetCommit, 1)
	a := s.inbox(stream.Drain(0))
	a.Ack(10)
	s.Config.Conn = s.Cluster.Conn()
	s.inbox()
	commit.Await(1)
	time.AfterFunc(slowCommit, commit.Release)
	a.Stop()
	s.awaitNoLag()
}

func TestRecordsLeftAtAStopDoNotFailLivenessDuringTheLastCommit(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 1, 5)
	s.CommitInterval = time.Hour
	commit := s.connect().Hold(kafkatest.Request, kmsg.OffsetCommit, 1)
	job := s.each(func(ctx context.Context, r *kgo.Record) error {
		if r.Offset > 0 {
			return hang(ctx, r)
		}
		return s.work(ctx, r)
	}, stream.Drain(0), stream.MaxAge(slowCommit/4))
	s.awaitWork(1)
	job.Await("the next record is in flight", func(s health.Snapshot) bool { return s.InFlight == 4 })
	job.Cancel()
	commit.Await(1)
	require.Never(t, func() bool { return job.Check(t.Context()) != nil }, slowCommit, 20*time.Millisecond)
	commit.Release()
	require.NoError(t, job.Wait())
}
