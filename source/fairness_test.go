package source_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestPartitionsWithABacklogShareEachFetch(t *testing.T) {
	t.Parallel()
	const partitions, each = 4, 30_000
	c := kafkatest.New(t)
	topic := c.Topic(partitions)
	producer := c.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(4096),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	for p := range int32(partitions) {
		require.NoError(t, producer.ProduceSync(c.Context(), kafkatest.Numbered(topic, p, each, each)...).FirstErr())
	}
	var handled [partitions]int
	total, longestWait, lastTurn := 0, 0, [partitions]int{}
	records := source.Kafka(source.Config{Conn: c.Conn(), Group: kafkatest.Name(), Topics: []string{topic}, UntilEnd: true})
	require.NoError(t, stream.ForEach(records, func(_ context.Context, r *kgo.Record) error {
		total++
		handled[r.Partition]++
		longestWait, lastTurn[r.Partition] = max(longestWait, total-lastTurn[r.Partition]), total
		return nil
	}).Run(c.Context()))
	require.Equal(t, [partitions]int{each, each, each, each}, handled)
	require.Less(t, longestWait, each/2, "records of other partitions between two of one")
}
