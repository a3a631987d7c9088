package source

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/chans"
	"github.com/weir/weir/internal/kafka"
)

// onAcks hears how acknowledgements and renewals fared. The broker answers for a whole partition, not for each record.
func (q *queue) onAcks(_ *kgo.Client, results kgo.ShareAckResults) {
	if len(results) > 0 {
		q.host.CountCommit(results.Error())
	}
	for _, r := range results {
		if r.Err == nil {
			continue
		}
		q.refusals.Add(1)
		q.host.Log.Warn("the broker did not take some acknowledgements, so their records may be delivered again",
			"topic", r.Topic, "partition", r.Partition, "error", r.Err)
		if chans.Closed(q.stopping) {
			q.noteUnsent(fmt.Errorf("%v: %w", kafka.Partition{Topic: r.Topic, Partition: r.Partition}, r.Err))
		}
	}
}

func (q *queue) noteUnsent(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unsent = err
}

// notePartitions adds those of the topics' partitions that are new.
func (q *queue) notePartitions(topics []kmsg.MetadataResponseTopic) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, id := range kafka.PartitionsOf(topics) {
		if !has(q.partitions, id) {
			q.partitions[id] = unknownPartition(id)
		}
	}
}

func unknownPartition(id kafka.Partition) health.Partition {
	return health.Partition{Topic: id.Topic, Partition: id.Partition, Committed: -1, End: -1, Oldest: -1}
}

// refresh asks where the partitions end and how far the group has got. Its error is that of an outage.
func (q *queue) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	topics, err := kafka.Describe(ctx, q.admin.Client, q.Topics...)
	if err != nil {
		return err
	}
	q.notePartitions(topics)
	ends, err := kafka.List(ctx, q.admin.Client, kafka.ReadableEnd(q.terms.isolation), kafka.PartitionsOf(topics))
	progress, size := groupProgress(ctx, q.admin.Client, q.Group), groupSize(ctx, q.admin.Client, q.Group)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.groupSize = size
	for id, end := range ends {
		p := q.partitions[id]
		if at, ok := progress[id]; ok {
			p.Committed, p.Lag = at.StartOffset, at.Lag
			if at.Lag < 0 { // the coordinator does not know it
				p.Lag = max(0, end-max(at.StartOffset, 0))
			}
		}
		p.End = end
		q.partitions[id] = p
	}
	return err
}

func (q *queue) missingTopic(ctx context.Context, doubt bool) error {
	if !doubt {
		return nil
	}
	return deletedTopic(ctx, q.admin.Client, q.Topics)
}

type shareProgress = kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition

// groupProgress returns what the coordinator tells of each partition, which may be nothing.
func groupProgress(ctx context.Context, client *kgo.Client, group string) map[kafka.Partition]shareProgress {
	req := kmsg.NewPtrDescribeShareGroupOffsetsRequest()
	req.Groups = []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group}}
	resp, err := req.RequestWith(ctx, client)
	if err != nil || len(resp.Groups) == 0 {
		return nil
	}
	progress := map[kafka.Partition]shareProgress{}
	for _, t := range resp.Groups[0].Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 {
				progress[kafka.Partition{Topic: t.Topic, Partition: p.Partition}] = p
			}
		}
	}
	return progress
}

// groupSize counts the members in all processes, or returns 0 if the coordinator does not tell.
func groupSize(ctx context.Context, client *kgo.Client, group string) int {
	req := kmsg.NewPtrShareGroupDescribeRequest()
	req.GroupIDs = []string{group}
	resp, err := req.RequestWith(ctx, client)
	if err != nil || len(resp.Groups) == 0 {
		return 0
	}
	return len(resp.Groups[0].Members)
}

// report adds the source's state to a snapshot.
func (q *queue) report(s *health.Snapshot) {
	q.mu.Lock()
	partitions := maps.Clone(q.partitions)
	q.mu.Unlock()
	s.InFlight += int(q.left.Load())
	for _, m := range q.roster() {
		for _, h := range m.holding() {
			n, first := h.unfinished()
			if n == 0 {
				continue
			}
			id := kafka.Partition{Topic: h.records[0].Topic, Partition: h.records[0].Partition}
			p, known := partitions[id]
			if !known {
				p = unknownPartition(id)
			}
			if age := time.Since(h.received); p.InFlight == 0 || age > p.OldestAge {
				p.Oldest, p.OldestAge = first, age
			}
			p.InFlight += n
			s.InFlight += n
			partitions[id] = p
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(partitions), comparePartitions) {
		s.Partitions = append(s.Partitions, partitions[id])
	}
	s.RefusedAcks += q.refusals.Load()
	q.reportConditions(s)
}
