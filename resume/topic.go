package resume

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
)

// Topic returns the store that keeps positions in a compacted topic, which several consumers can share. It creates the
// topic if it is missing, and refuses one whose retention would delete positions. It connects with conn or, if that is
// empty, as the source does. With sink.ExactlyOnce, positions are written in the transaction of the outputs.
func Topic(name string, conn ...kgo.Opt) Store { return topicStore{name, conn} }

type topicStore struct {
	topic string
	conn  []kgo.Opt
}

// Location marks a store whose sessions can stage positions in a Kafka transaction, and says where they go.
func (t topicStore) Location() (topic string, ownConn []kgo.Opt) { return t.topic, t.conn }

func (t topicStore) Open(ctx context.Context, consumer Consumer) (Session, error) {
	if consumer.Name == "" {
		return nil, errors.New("resume: the consumer's Name is empty")
	}
	s, err := t.open(ctx, consumer)
	if err != nil {
		return nil, fmt.Errorf("resume: topic %q: %w", t.topic, err)
	}
	return s, nil
}

func (t topicStore) open(ctx context.Context, consumer Consumer) (*topicSession, error) {
	conn := kafka.Conn{Opts: t.conn, Hooks: consumer.Hooks}
	if len(t.conn) == 0 {
		conn.Opts = consumer.Conn
	}
	conn = conn.ForProducer()
	_, err := conn.Check()
	if err := errors.Join(err, kafka.CheckTopic(t.topic)); err != nil {
		return nil, err
	}
	if err := t.refuseIfRead(ctx, conn); err != nil {
		return nil, err
	}
	if err := conn.Probe(ctx, func(client *kgo.Client) error { return t.ensure(ctx, client) }); err != nil {
		return nil, err
	}
	return openTopicSession(ctx, t.topic, conn, consumer)
}

// refuseIfRead refuses a pipeline that would take its own positions for input, and so never come to rest.
func (t topicStore) refuseIfRead(ctx context.Context, conn kafka.Conn) error {
	h := host.From(ctx)
	if h == nil || host.Find[kafka.Shared](h) == nil {
		return nil
	}
	sources := host.Find[kafka.Shared](h)
	if reads, _ := sources.Reads(t.topic); !reads {
		return nil
	}
	ours, err := conn.ClusterID(ctx)
	if err != nil {
		return err
	}
	if theirs, err := sources.Conn.ClusterID(ctx); err != nil || ours != theirs {
		return err
	}
	return errors.New("the source would read it as input; give it a name outside the source's Topics and Pattern")
}

// ensure creates the topic, or checks the one that is there.
func (t topicStore) ensure(ctx context.Context, client *kgo.Client) error {
	compact, segment := "compact", fmt.Sprint(16<<20) // only closed segments are compacted, and a start reads them all
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: t.topic, NumPartitions: 1, ReplicationFactor: replicas(ctx, client),
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "cleanup.policy", Value: &compact}, {Name: "segment.bytes", Value: &segment}},
	}}
	resp, createErr := req.RequestWith(ctx, client)
	if createErr == nil && len(resp.Topics) > 0 {
		createErr = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	// Creating may be forbidden though the topic is there.
	if _, err := kafka.Describe(ctx, client, t.topic); err != nil {
		return errors.Join(err, createErr)
	}
	if createErr == nil {
		return nil
	}
	config, err := kafka.TopicSettings(ctx, client, t.topic)
	if err != nil {
		return err
	}
	switch policy := config["cleanup.policy"]; {
	case policy == "":
		return errors.New("its cleanup.policy cannot be read, so it may delete positions; allow DescribeConfigs on it")
	case policy != "compact" && (config["retention.ms"] != "-1" || config["retention.bytes"] != "-1"):
		return fmt.Errorf("its cleanup.policy is %q, so retention would delete positions; set it to \"compact\"", policy)
	}
	return nil
}

// replicas is up to three, since a broker's default of one would lose the positions with a disk.
func replicas(ctx context.Context, client *kgo.Client) int16 {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return -1
	}
	return int16(min(len(resp.Brokers), 3))
}
