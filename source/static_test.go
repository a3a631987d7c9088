package source_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
)

func TestStaticMemberRestartsWithoutARebalance(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 0, protocol, kgo.InstanceID("a"))
		first := s.Config
		a := s.each(s.work)
		a.AwaitPartitions(2)
		var changes atomic.Int32
		s.Config.Conn = s.Cluster.Conn(protocol, kgo.InstanceID("b"))
		s.OnAssigned = func(context.Context, []source.Partition) { changes.Add(1) }
		s.each(s.work).AwaitPartitions(1)
		s.fill(0, 5)
		s.fill(1, 5)
		s.awaitWork(10)
		a.Stop()
		s.fill(0, 5)
		s.fill(1, 5)
		s.Config = first
		s.each(s.work)
		s.awaitNoLag()
		s.requireOnce()
		require.EqualValues(t, 1, changes.Load())
	})
}

func TestSecondMemberWithTheSameInstanceIDIsReported(t *testing.T) {
	t.Parallel()
	t.Run("classic", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, 1, 0, kgo.InstanceID("a"))
		a := s.each(s.work)
		a.AwaitPartitions(1)
		s.each(s.work)
		require.ErrorIs(t, a.Wait(), kerr.FencedInstanceID)
	})
	t.Run("consumer", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, 1, 0, kgo.InstanceID("a"), kgo.ServerSideBalancer())
		s.each(s.work).AwaitPartitions(1)
		b := s.each(s.work)
		b.Await("readiness names the cause", func(s health.Snapshot) bool {
			return strings.Contains(fmt.Sprint(health.Ready(s)), kerr.UnreleasedInstanceID.Message)
		})
	})
}
