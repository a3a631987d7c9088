package kafka

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Offsets holds one offset for each of some partitions.
type Offsets = map[Partition]int64

// A Place is a point in every partition's log.
type Place struct {
	timestamp int64
	isolation int8
}

// The places that need no time.
var (
	LogStart      = Place{timestamp: -2}
	HighWatermark = Place{timestamp: -1}
)

// ReadableEnd is the end of what a consumer at the isolation level can read now.
func ReadableEnd(isolation int8) Place { return Place{-1, isolation} }

// FirstAt is the first record at or after a time in milliseconds. Its offset is -1 if there is none.
func FirstAt(millis int64, isolation int8) Place { return Place{max(millis, 0), isolation} }

// ByTopic groups partitions as franz-go and the protocol want them.
func ByTopic(partitions iter.Seq[Partition]) map[string][]int32 {
	topics := map[string][]int32{}
	for p := range partitions {
		topics[p.Topic] = append(topics[p.Topic], p.Partition)
	}
	return topics
}

// Nest puts a partition's value in a map by topic and number, which it makes if it is nil.
func Nest[V any](m map[string]map[int32]V, p Partition, v V) map[string]map[int32]V {
	if m == nil {
		m = map[string]map[int32]V{}
	}
	if m[p.Topic] == nil {
		m[p.Topic] = map[int32]V{}
	}
	m[p.Topic][p.Partition] = v
	return m
}

// List returns the offsets of a place. If some partitions fail it returns the others, and the first error.
func List(ctx context.Context, client *kgo.Client, place Place, partitions []Partition) (Offsets, error) {
	offsets := Offsets{}
	if len(partitions) == 0 {
		return offsets, nil
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = place.isolation
	for topic, numbers := range ByTopic(slices.Values(partitions)) {
		t := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, number := range numbers {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = number, place.timestamp
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	resp, err := req.RequestWith(ctx, client)
	if resp != nil {
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if id := (Partition{t.Topic, p.Partition}); p.ErrorCode == 0 {
					offsets[id] = p.Offset
				} else if err == nil {
					err = fmt.Errorf("%v: %w", id, kerr.ErrorForCode(p.ErrorCode))
				}
			}
		}
	}
	if err != nil {
		return offsets, fmt.Errorf("listing offsets: %w", err)
	}
	return offsets, nil
}

// ListAll is like List, but keeps trying for a while until it has them all.
func ListAll(ctx context.Context, client *kgo.Client, place Place, partitions []Partition) (offsets Offsets, err error) {
	err = Persist(ctx, reachLimit, Refused, func(ctx context.Context) (err error) {
		offsets, err = List(ctx, client, place, partitions)
		return err
	})
	return offsets, err
}

// EpochEnds returns where each partition's given leader epoch ends in today's log. It leaves out those that it cannot
// find.
func EpochEnds(ctx context.Context, client *kgo.Client, epochs map[Partition]int32) Offsets {
	ends := Offsets{}
	if len(epochs) == 0 {
		return ends
	}
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.ReplicaID = -1
	for topic, numbers := range ByTopic(maps.Keys(epochs)) {
		t := kmsg.OffsetForLeaderEpochRequestTopic{Topic: topic}
		for _, number := range numbers {
			p := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
			p.Partition, p.LeaderEpoch = number, epochs[Partition{topic, number}]
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	if resp, _ := req.RequestWith(ctx, client); resp != nil {
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 && p.EndOffset >= 0 {
					ends[Partition{t.Topic, p.Partition}] = p.EndOffset
				}
			}
		}
	}
	return ends
}
