package kafka

import (
	"context"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// joinPatience is how long a commit waits for its member to finish joining the group.
const joinPatience = time.Second

// A Commit is what a group stores for one partition.
type Commit struct {
	kgo.EpochOffset
	Metadata string
}

// CommitOffsets commits for a group's member. The caller must keep the partitions from being given up meanwhile, and
// must check each partition's error code.
//
// franz-go's commit is the first choice, as it refuses offsets of a topic that was deleted and made again. But it waits
// out a classic join, which lasts as long as the slowest member's drain, whereas the broker takes commits meanwhile.
func CommitOffsets(ctx context.Context, client *kgo.Client, commits map[Partition]Commit) (resp *kmsg.OffsetCommitResponse, err error) {
	var offsets map[string]map[int32]kgo.EpochOffset
	for id, commit := range commits {
		offsets = Nest(offsets, id, commit.EpochOffset)
	}
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	patience, sent := time.AfterFunc(joinPatience, giveUp), false
	defer patience.Stop()
	waiting = kgo.PreCommitFnContext(waiting, func(req *kmsg.OffsetCommitRequest) error {
		if sent = patience.Stop(); !sent {
			return context.Canceled
		}
		addMetadata(req, commits)
		return nil
	})
	client.CommitOffsetsSync(waiting, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, answer *kmsg.OffsetCommitResponse, failure error) {
		resp, err = answer, failure
	})
	if sent || ctx.Err() != nil {
		return resp, err
	}
	req := commitRequest(client, commits)
	if req.Generation < 0 { // the broker would not check who is asking
		return nil, kerr.UnknownMemberID
	}
	return req.RequestWith(ctx, client)
}

func commitRequest(client *kgo.Client, commits map[Partition]Commit) *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, _ = client.OptValue(kgo.ConsumerGroup).(string)
	req.MemberID, req.Generation = client.GroupMetadata()
	if id, _ := client.OptValue(kgo.InstanceID).(string); id != "" {
		req.InstanceID = &id
	}
	for topic, numbers := range ByTopic(maps.Keys(commits)) {
		t := kmsg.OffsetCommitRequestTopic{Topic: topic}
		for _, number := range numbers {
			p, at := kmsg.NewOffsetCommitRequestTopicPartition(), commits[Partition{topic, number}]
			p.Partition, p.Offset, p.LeaderEpoch = number, at.Offset, at.Epoch
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	addMetadata(req, commits)
	return req
}

func addMetadata(req *kmsg.OffsetCommitRequest, commits map[Partition]Commit) {
	for _, t := range req.Topics {
		for i, p := range t.Partitions {
			t.Partitions[i].Metadata = new(commits[Partition{t.Topic, p.Partition}].Metadata)
		}
	}
}
