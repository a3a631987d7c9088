package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrUndecodable is the cause when a whole batch with a valid checksum gets its reader no further.
var ErrUndecodable = errors.New("a batch has a valid checksum, but its records cannot be decoded")

// Scan reads a partition from one offset until it has reached another, or has read all that the isolation level allows
// for now. It gives each fetch's records, markers included, to take. It returns the offset to go on from, which is that
// of the first record that take refused, if it did.
//
// A consuming client cannot tell when it has reached an end: it passes aborted and compacted batches in silence.
func Scan(ctx context.Context, client *kgo.Client, p Partition, from, to int64, isolation int8, take func([]*kgo.Record) bool) (int64, error) {
	return scan(ctx, client, p, from, to, isolation, 1<<20, take)
}

// Skim returns the offset of the first record or marker that a consumer at from would get, or how far there is none. It
// fetches one batch at a time, because franz-go passes over one that it cannot decode if the same fetch has a later one.
func Skim(ctx context.Context, client *kgo.Client, p Partition, from int64, isolation int8) (int64, error) {
	return scan(ctx, client, p, from, math.MaxInt64, isolation, 1, func([]*kgo.Record) bool { return false })
}

func scan(ctx context.Context, client *kgo.Client, p Partition, from, to int64, isolation int8, maxBytes int32, take func([]*kgo.Record) bool) (int64, error) {
	if from >= to {
		return from, nil
	}
	topics, err := Describe(ctx, client, p.Topic)
	if err != nil {
		return from, err
	}
	for from < to {
		fetched, next, err := fetch(ctx, client, topics[0], p.Partition, from, isolation, maxBytes)
		if err != nil {
			return from, fmt.Errorf("fetching %v offset %d: %w", p, from, err)
		}
		if len(fetched) > 0 && !take(fetched) {
			return fetched[0].Offset, nil
		}
		if next == from {
			break
		}
		from = next
	}
	return from, nil
}

func fetch(ctx context.Context, client *kgo.Client, topic kmsg.MetadataResponseTopic, partition int32, from int64, isolation int8, maxBytes int32) ([]*kgo.Record, int64, error) {
	i := slices.IndexFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition == partition })
	if i < 0 {
		return nil, from, kerr.UnknownTopicOrPartition
	}
	part := kmsg.NewFetchRequestTopicPartition()
	part.Partition, part.FetchOffset, part.PartitionMaxBytes = partition, from, maxBytes
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel, req.MaxBytes = isolation, maxBytes
	req.Topics = []kmsg.FetchRequestTopic{{Topic: *topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	resp, err := req.RequestWith(ctx, client.Broker(int(topic.Partitions[i].Leader)))
	if err != nil {
		return nil, from, err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, from, errors.Join(errors.New("the answer is empty"), kerr.ErrorForCode(resp.ErrorCode))
	}
	opts := kgo.ProcessFetchPartitionOpts{Offset: from, KeepControlRecords: true, Topic: *topic.Topic, Partition: partition}
	if isolation != 0 {
		opts.IsolationLevel = kgo.ReadCommitted()
	}
	decompressor, _ := client.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	batches := 0
	fetched, next := kgo.ProcessFetchPartition(opts, &resp.Topics[0].Partitions[0], decompressor, func(kgo.FetchBatchMetrics) { batches++ })
	if fetched.Err == nil && batches > 0 && next == from { // an empty or aborted batch moves next too
		return nil, from, ErrUndecodable
	}
	return fetched.Records, next, fetched.Err
}
