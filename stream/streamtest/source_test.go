package streamtest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/streamtest"
)

const acked, nacked, unfinished = streamtest.Acked, streamtest.Nacked, streamtest.Unfinished

// hold runs a pipeline over four values until all are in hand, and returns them with a function that aborts it.
func hold(t *testing.T, in *streamtest.Source[int]) (messages []stream.Message[int], stop func() error) {
	taken, result := make(chan stream.Message[int]), make(chan error)
	p := stream.To(in.Stream(), stream.ToChan(taken))
	go func() { result <- p.Run(t.Context()) }()
	for range 4 {
		messages = append(messages, <-taken)
	}
	return messages, func() error { p.Abort(); return <-result }
}

func TestASecondRunDeliversWhatWasNotAcked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := streamtest.NewSource(0, 1, 2, 3)
		require.Equal(t, []streamtest.Outcome{unfinished, unfinished, unfinished, unfinished}, in.Outcomes())
		messages, stop := hold(t, in)
		require.NoError(t, errors.Join(messages[2].Ack(), messages[0].Ack()))
		require.Equal(t, []streamtest.Outcome{acked, unfinished, acked, unfinished}, in.Outcomes())
		require.ErrorIs(t, stop(), stream.ErrIncomplete)

		again, err := stream.Collect(t.Context(), in.Stream())
		require.NoError(t, err)
		require.Equal(t, []int{1, 3}, again)
		require.Equal(t, []streamtest.Outcome{acked, acked, acked, acked}, in.Outcomes())
	})
}

func TestASecondRunReplaysEverythingFromAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, broken := streamtest.NewSource(0, 1, 2, 3), errors.New("broken")
		messages, stop := hold(t, in)
		require.NoError(t, errors.Join(messages[0].Ack(), messages[2].Ack(), messages[1].Nack(broken)))
		require.ErrorIs(t, stop(), broken)
		require.Equal(t, []streamtest.Outcome{acked, nacked, acked, unfinished}, in.Outcomes())

		again, err := stream.Collect(t.Context(), in.Stream())
		require.NoError(t, err)
		require.Equal(t, []int{1, 2, 3}, again)
	})
}

func TestRecordsKeepTheirPartitionAndAreNotChanged(t *testing.T) {
	given := []*kgo.Record{{Topic: "a", Partition: 2, Offset: 70}, {Value: []byte("v")}, {Topic: "a", Partition: 2}}
	var origins []ack.Origin
	err := stream.ForEach(streamtest.NewSource(given...).Stream(), func(ctx context.Context, r *kgo.Record) error {
		origins = append(origins, ack.FromContext(ctx).Origin())
		assert.Same(t, r, source.Record(ctx))
		assert.Equal(t, ack.Origin{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}, ack.FromContext(ctx).Origin())
		return nil
	}).Run(t.Context())
	require.NoError(t, err)
	require.Equal(t, []ack.Origin{{Topic: "a", Partition: 2}, {Topic: "streamtest", Offset: 1}, {Topic: "a", Partition: 2, Offset: 2}}, origins)
	require.Equal(t, &kgo.Record{Value: []byte("v")}, given[1])
}

func TestStateIsRefusedAsOnKafka(t *testing.T) {
	_, err := stream.Collect(t.Context(), stream.Skip(streamtest.NewSource(1, 2).Stream(), 1))
	require.ErrorIs(t, err, stream.ErrConfig)
}

func TestBrokerRefusesBadSettings(t *testing.T) {
	_, err := streamtest.NewBroker(0, "orders")
	require.ErrorContains(t, err, "partitions is 0")
	_, err = streamtest.NewBroker(1, "my orders")
	require.ErrorContains(t, err, `"my orders"`)
}
