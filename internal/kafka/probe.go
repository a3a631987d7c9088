package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// reachLimit is how long a cluster gets to answer at start.
	reachLimit = 10 * time.Second
	// topicLimit is how long a topic gets to appear, as one that was just made may not have reached every broker.
	topicLimit = 2 * time.Second
)

// Persist calls try until it succeeds, fails in a way that final accepts, or the limit has passed. It returns the last
// error that was not of its own deadline.
func Persist(ctx context.Context, limit time.Duration, final func(error) bool, try func(context.Context) error) (last error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := try(ctx)
		if err == nil || ctx.Err() == nil || last == nil {
			last = err
		}
		if err == nil || final(err) {
			return last
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return last
		}
	}
}

// Refused reports whether an error is a broker's considered answer, or a failed check of its identity, which no
// retry will change.
func Refused(err error) bool {
	answer, answered := errors.AsType[*kerr.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return answered && !answer.Retriable && answer != kerr.UnknownServerError || untrusted
}

// Probe connects to the cluster with a client of its own, and calls fn with it. The consuming client would hide a
// wrong address or a missing topic behind endless retries.
func (c Conn) Probe(ctx context.Context, fn func(*kgo.Client) error) error {
	client, err := NewClient(kgo.NewClient, c.ForProducer().Options("", nil))
	if err != nil {
		return err
	}
	defer client.Shut(ctx)
	if err := Persist(ctx, reachLimit, Refused, client.Ping); err != nil {
		return fmt.Errorf("cannot use Kafka at %v: %w", client.OptValue(kgo.SeedBrokers), err)
	}
	return fn(client.Client)
}

// ClusterID returns the id of the cluster that the Conn reaches.
func (c Conn) ClusterID(ctx context.Context) (id string, err error) {
	err = c.Probe(ctx, func(client *kgo.Client) error {
		req := kmsg.NewPtrMetadataRequest()
		req.Topics = []kmsg.MetadataRequestTopic{}
		resp, err := req.RequestWith(ctx, client)
		if err == nil && resp.ClusterID != nil {
			id = *resp.ClusterID
		}
		return err
	})
	return id, err
}

// A Partition names one partition of a topic.
type Partition struct {
	Topic     string
	Partition int32
}

func (p Partition) String() string { return fmt.Sprintf("topic %q partition %d", p.Topic, p.Partition) }

// Describe returns the metadata of the topics, or of all topics if there are none. It fails if one is missing or
// forbidden.
func Describe(ctx context.Context, client *kgo.Client, topics ...string) (described []kmsg.MetadataResponseTopic, err error) {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation, _ = client.OptValue(kgo.AllowAutoTopicCreation).(bool)
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	began := time.Now()
	final := func(err error) bool {
		return Refused(err) || errors.Is(err, kerr.UnknownTopicOrPartition) && time.Since(began) > topicLimit
	}
	err = Persist(ctx, reachLimit, final, func(ctx context.Context) error {
		resp, err := req.RequestWith(ctx, client)
		if err != nil {
			return fmt.Errorf("describing topics: %w", err)
		}
		described = resp.Topics
		if len(topics) == 0 {
			return nil
		}
		for _, t := range resp.Topics {
			switch err := kerr.ErrorForCode(t.ErrorCode); {
			case errors.Is(err, kerr.UnknownTopicOrPartition):
				return fmt.Errorf("topic %q does not exist: %w", *t.Topic, err)
			case err != nil:
				return fmt.Errorf("topic %q: %w", *t.Topic, err)
			}
		}
		return nil
	})
	return described, err
}

// PartitionsOf lists the partitions of described topics.
func PartitionsOf(topics []kmsg.MetadataResponseTopic) (partitions []Partition) {
	for _, t := range topics {
		for _, p := range t.Partitions {
			partitions = append(partitions, Partition{*t.Topic, p.Partition})
		}
	}
	return partitions
}

// TopicSettings returns a topic's settings, or none if the cluster refuses to tell, as when ACLs forbid it.
func TopicSettings(ctx context.Context, client *kgo.Client, topic string) (map[string]string, error) {
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}}
	config := map[string]string{}
	err := Persist(ctx, reachLimit, Refused, func(ctx context.Context) error {
		resp, err := req.RequestWith(ctx, client)
		if err != nil || len(resp.Resources) == 0 {
			return err
		}
		for _, c := range resp.Resources[0].Configs {
			if c.Value != nil {
				config[c.Name] = *c.Value
			}
		}
		return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	})
	if err != nil && !Refused(err) {
		return nil, fmt.Errorf("reading the settings of topic %q: %w", topic, err)
	}
	return config, nil
}
