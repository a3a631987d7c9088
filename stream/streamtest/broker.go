package streamtest

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafka"
)

// A Broker is franz-go's kfake: a broker that speaks Kafka's protocol on a loopback port and keeps its log in memory.
// Close stops it, ListenAddrs says where it listens, and the cluster's other methods inject faults.
type Broker struct{ *kfake.Cluster }

// NewBroker starts a broker that has the topics, each with that many partitions.
func NewBroker(partitions int32, topics ...string) (*Broker, error) {
	if partitions < 1 {
		return nil, fmt.Errorf("streamtest: partitions is %d; it must be above 0", partitions)
	}
	for _, topic := range topics {
		if err := kafka.CheckTopic(topic); err != nil {
			return nil, fmt.Errorf("streamtest: %w", err)
		}
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.DefaultNumPartitions(int(partitions)), kfake.SeedTopics(partitions, topics...))
	if err != nil {
		return nil, fmt.Errorf("streamtest: starting the broker: %w", err)
	}
	return &Broker{cluster}, nil
}

// Conn returns the options that reach the broker, for source.Config, sink.Conn or kgo.NewClient.
func (b *Broker) Conn() []kgo.Opt { return []kgo.Opt{kgo.SeedBrokers(b.ListenAddrs()...)} }
