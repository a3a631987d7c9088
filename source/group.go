package source

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafka"
)

func (c *consumer) groupOptions() []kgo.Opt {
	opts := []kgo.Opt{
		kgo.ConsumerGroup(c.Group),
		kgo.DisableAutoCommit(),
		// Without it, records that a poll has returned could be tracked after their partition was revoked.
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, gained map[string][]int32) {
			c.host.Count(func(n *health.Counts) { n.Rebalances++ })
			if len(gained) == 0 {
				c.clearCondition("group")
			}
		}),
		kgo.OnOffsetsFetched(c.onFetched),
		kgo.AdjustFetchOffsetsFn(c.onAssigned),
		kgo.OnPartitionsRevoked(c.onRevoked),
		kgo.OnPartitionsLost(c.onLost),
		kgo.WithHooks(groupWatch{c}),
	}
	if c.Pattern != "" {
		return append(opts, kgo.ConsumeRegex(), kgo.ConsumeTopics(c.Pattern))
	}
	return append(opts, kgo.ConsumeTopics(c.Topics...))
}

// onFetched keeps the commits for onAssigned, which is not given their metadata. An error makes the client join again.
func (c *consumer) onFetched(_ context.Context, _ *kgo.Client, resp *kmsg.OffsetFetchResponse) error {
	commits, err := c.readCommits(resp)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fetched = commits
	return err
}

// readCommits fails on any partition's error: the client would never read that partition.
func (c *consumer) readCommits(resp *kmsg.OffsetFetchResponse) (map[kafka.Partition]stored, error) {
	commits := map[kafka.Partition]stored{}
	for _, group := range resp.Groups {
		for _, t := range group.Topics {
			for _, p := range t.Partitions {
				id := kafka.Partition{Topic: t.Topic, Partition: p.Partition}
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return nil, fmt.Errorf("reading the commit of %v: %w", id, err)
				}
				if p.Offset < 0 {
					continue
				}
				var metadata string
				if p.Metadata != nil {
					metadata = *p.Metadata
				}
				commit, err := c.parse(id, p.Offset, metadata, p.LeaderEpoch)
				if err != nil {
					return nil, err
				}
				commits[id] = commit
			}
		}
	}
	return commits, nil
}

// onAssigned begins an epoch for each partition gained. A rebalance can cancel it, and run it again.
func (c *consumer) onAssigned(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	<-c.opened
	c.group.Lock()
	defer c.group.Unlock()
	var gained []kafka.Partition
	c.mu.Lock()
	commits := c.fetched
	for topic, partitions := range offsets {
		for number := range partitions {
			if id := (kafka.Partition{Topic: topic, Partition: number}); c.partitions[id] == nil {
				gained = append(gained, id)
			}
		}
	}
	c.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)() // Close waits for the group's lock
	if c.ctx.Err() != nil {
		return offsets, nil
	}
	if err := c.assume(ctx, gained, commits); err != nil {
		return nil, err
	}
	c.mu.Lock()
	for id, p := range c.partitions {
		if has(offsets[id.Topic], id.Partition) {
			offsets[id.Topic][id.Partition] = p.firstOffset()
		}
	}
	c.mu.Unlock()
	c.clearCondition("group")
	return offsets, nil
}

// among returns the current epochs of those of the partitions that have one.
func (c *consumer) among(partitions map[string][]int32) []*partition {
	return slices.DeleteFunc(c.owned(), func(p *partition) bool { return !slices.Contains(partitions[p.id.Topic], p.id.Partition) })
}

// onRevoked drops what has not started, waits a bounded time for what has, and commits.
func (c *consumer) onRevoked(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
	c.group.Lock()
	defer c.group.Unlock()
	leaving := c.among(revoked)
	if len(leaving) == 0 {
		return
	}
	c.refuseIfAtomic(leaving, errRevoked)
	if !c.settle(leaving) {
		c.host.Log.Warn("the drain limit has passed: cancelling work for revoked partitions", "partitions", len(leaving))
	}
	leaving = c.among(revoked) // a call may have sought meanwhile
	if err := c.handOver(c.lastChance, leaving); err != nil {
		c.host.Log.Warn("the next owner will repeat finished work", "error", err)
	}
	c.drop(c.among(revoked), errRevoked)
	c.noteUnfinished(leaving)
}

// settle closes the partitions to new work, and reports whether the work that has started ended in time.
func (c *consumer) settle(leaving []*partition) bool {
	defer c.host.Wait()()
	// The rest of the rebalance timeout is for the commit.
	allowed := min(c.host.Drain, kafka.Setting[time.Duration](c.settings, "RebalanceTimeout")/2)
	limit := time.After(allowed)
	if c.finished.Load() {
		c.finishTail(leaving, allowed/2)
	}
	var quiet []<-chan struct{}
	for _, p := range leaving {
		quiet = append(quiet, p.tracker.Close())
	}
	defer c.host.Flush()()
	for i, p := range leaving {
		select {
		case <-quiet[i]:
		case <-p.tracker.Epoch().Context().Done():
		case <-limit:
			return false
		}
	}
	return true
}

func (c *consumer) onLost(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	c.group.Lock()
	defer c.group.Unlock()
	gone := c.among(lost)
	if len(gone) == 0 {
		return
	}
	c.host.Count(func(n *health.Counts) { n.LostPartitions += int64(len(gone)) })
	c.host.Log.Warn("partitions were lost: their next owner will repeat what is not committed", "partitions", len(gone))
	c.refuseIfAtomic(gone, errLost)
	if c.finished.Load() {
		c.host.Fail(fmt.Errorf("%w before its last records were committed: %v", errLost, gone[0].id))
	}
	c.drop(gone, errLost)
	c.notify(c.OnLost, gone)
}

// refuseIfAtomic fails a run that is one unit of work, and has taken in records that will be delivered again.
func (c *consumer) refuseIfAtomic(leaving []*partition, cause error) {
	for _, p := range leaving {
		if c.host.Atomic && !c.host.Complete() && p.tracker.Next() > p.from.Offset {
			c.host.Fail(fmt.Errorf("%w in a run that is one unit of work (%v); give such a run a group of its own", cause, p.id))
			return
		}
	}
}
