package txntest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestRunRefusesWhatCannotBeExactlyOnce(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Fake(t), 1, 1, 1)
	topic, conn, list := sink.Records(s.to), sink.Conn(s.Conn()...), stream.FromSlice([]*kgo.Record{{}})
	each := stream.Each(func(context.Context, *kgo.Record) error { return nil })
	manual := s.config(s.Conn())
	manual.ManualCommit, manual.Control = true, new(source.Control)
	last := func(_, r *kgo.Record) (*kgo.Record, error) { return r, nil }

	for want, p := range map[string]*stream.Pipeline{
		"id is empty":                 stream.To(s.endless(), sink.ExactlyOnce("", topic)),
		"Timeout is 0s":               stream.To(s.endless(), s.once(sink.Timeout(0))),
		"has no offsets":              stream.To(list, s.once(conn)),
		"merges sources":              stream.To(stream.Merge(s.endless(), list), s.once()),
		`"distinct" keeps state`:      stream.To(stream.Distinct(s.endless(), 5, source.Key, stream.PerEpoch()), s.once()),
		"has a Reduce":                stream.To(stream.Reduce(s.finite(s.Conn()), last), s.once()),
		"has ManualCommit":            stream.To(source.Kafka(manual), s.once()),
		"reads uncommitted":           stream.To(s.endless(kgo.FetchIsolationLevel(kgo.ReadUncommitted())), s.once()),
		`"each" does not write`:       stream.To(s.endless(), sink.ExactlyOnce("id", stream.Broadcast(topic, each))),
		"wrap all sinks":              stream.To(s.endless(), stream.Broadcast(topic, s.once())),
		"two transactional sinks":     stream.To(s.endless(), stream.Broadcast(s.once(), s.once())),
		"it has sink.Conn":            stream.To(s.endless(), sink.ExactlyOnce("id", sink.Records(s.to, conn))),
		"which is a transaction's":    stream.To(s.endless(), sink.Records(s.to, sink.Timeout(1))),
		"a stream that completes":     stream.To(s.endless(), s.whole()),
		`"take" could end the stream`: stream.To(stream.Take(s.endless(), 1), s.whole()),
		"add sink.Conn":               stream.To(list, s.whole()),
	} {
		err := p.Run(t.Context())
		require.ErrorIs(t, err, stream.ErrConfig, want)
		require.ErrorContains(t, err, want)
	}
}

func TestOffsetsAndOutputsMustBeInOneCluster(t *testing.T) {
	t.Parallel()
	s, other := newSetup(t, kafkatest.Fake(t), 1, 3, 3), kafkatest.Fake(t, kfake.ClusterID("other"))
	require.ErrorContains(t, s.run(stream.To(s.endless(), s.once(sink.Conn(other.Conn()...)))), `writes to cluster "other"`)
	require.NoError(t, s.run(stream.To(s.finite(s.Conn()), s.once(sink.Conn(s.Conn()...)))))
	s.requireOutputs(1, nil)
}

func TestOnePipelineCannotUseItsProducerTwiceAtOnce(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Fake(t), 1, 3, 3)
	job := kafkatest.Start(t, stream.To(s.endless(), s.once()))
	s.AwaitNoLag(s.group, s.from)
	require.ErrorContains(t, job.Run(t.Context()), "already running")
	job.Stop()
}

func TestSetRollbackOnlyNeedsAWholeStream(t *testing.T) {
	t.Parallel()
	require.Error(t, sink.SetRollbackOnly(t.Context()))
	s := newSetup(t, kafkatest.Fake(t), 1, 1, 1)
	r := stream.Tap(s.endless(), func(ctx context.Context, _ *kgo.Record) error { return sink.SetRollbackOnly(ctx) })
	require.ErrorContains(t, s.run(stream.To(r, s.once())), "AllOrNothing")
}
