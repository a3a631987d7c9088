package source_test

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/stream"
)

type bytesRead struct{ atomic.Int64 }

func (n *bytesRead) OnBrokerRead(_ kgo.BrokerMetadata, _ int16, size int, _, _ time.Duration, _ error) {
	n.Add(int64(size))
}

// Only Kafka sends the part of a batch that fits a limit.
func TestLargeBatchesAreFetchedOnce(t *testing.T) {
	t.Parallel()
	const partitions, records, size = 4, 60, 900_000
	c := kafkatest.Real(t)
	s := sceneOn(t, c, c.Topic(partitions))
	value := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	for i := range int32(records) {
		c.Produce(&kgo.Record{Topic: s.topic, Partition: i % partitions, Value: value})
	}
	var read bytesRead
	s.UntilEnd, s.Hooks = true, func(string) []kgo.Hook { return []kgo.Hook{&read} }
	require.NoError(t, stream.ForEach(s.records(), s.work).Run(context.Background()))
	s.requireOnce()
	require.InEpsilon(t, records*size, read.Load(), 0.1)
}
