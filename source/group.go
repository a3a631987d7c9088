package source

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/stream"
)

// stored is a partition's position as it is kept, with the latest leader epoch that its writer had seen.
type stored struct {
	ack.Position
	leaderEpoch int32
}

func (c *consumer) groupOptions() []kgo.Opt {
	opts := []kgo.Opt{
		kgo.ConsumerGroup(c.Group),
		kgo.DisableAutoCommit(),
		// Without it, records that a poll has returned could be tracked after their partition was revoked.
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, gained map[string][]int32) {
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
				position, err := ack.ParsePosition(p.Offset, metadata)
				if err != nil {
					if err = c.unreadable(id, err); err != nil {
						return nil, err
					}
				}
				commits[id] = stored{position, p.LeaderEpoch}
			}
		}
	}
	return commits, nil
}

// onAssigned begins an epoch for each partition gained. A rebalance can cancel it, and run it again.
func (c *consumer) onAssigned(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	<-c.opened
	c.group.lock()
	defer c.group.unlock()
	var gained []kafka.Partition
	c.mu.Lock()
	commits := c.fetched
	for topic, partitions := range offsets {
		for number := range partitions {
			id := kafka.Partition{Topic: topic, Partition: number}
			if start, ok := c.starts[id]; ok && !has(commits, id) {
				partitions[number] = kgo.NewOffset().At(start)
			}
			if c.partitions[id] == nil {
				gained = append(gained, id)
			}
		}
	}
	c.mu.Unlock()
	if c.ctx.Err() != nil {
		return offsets, nil
	}
	if err := c.assume(ctx, gained, commits); err != nil {
		return nil, err
	}
	c.clearCondition("group")
	return offsets, nil
}

func has[K comparable, V any](m map[K]V, key K) bool {
	_, ok := m[key]
	return ok
}

// assume takes partitions over from their stored positions.
func (c *consumer) assume(ctx context.Context, gained []kafka.Partition, commits map[kafka.Partition]stored) error {
	// Without a commit now, a crash before the first one would move a start of "latest" past unread records.
	first := map[kafka.Partition]stored{}
	for _, id := range gained {
		if start, ok := c.starts[id]; ok && !has(commits, id) {
			first[id] = stored{ack.Position{Offset: start}, -1}
			commits[id] = first[id]
		}
	}
	if err := c.saveFirst(ctx, first); err != nil {
		return err
	}
	starts, ends := c.bounds(ctx, gained)
	c.dropCutGapMaps(ctx, gained, commits, ends)
	if err := ctx.Err(); err != nil {
		return err
	}
	var begun []*partition
	c.mu.Lock()
	for _, id := range gained {
		from, ok := commits[id]
		if !ok {
			from = stored{ack.Position{Offset: -1}, -1}
		}
		p := c.begin(id, from.Position)
		p.committed, p.leaderEpoch = from.Position, from.leaderEpoch
		if has(starts, id) && has(ends, id) {
			p.start, p.end = starts[id], ends[id]
		}
		c.checkRange(p, starts, ends)
		begun = append(begun, p)
	}
	c.mu.Unlock()
	c.notify(c.OnAssigned, begun)
	return nil
}

// dropCutGapMaps forgets the gap maps that reach into a part of the log that has been cut since, or may have been:
// other records have those offsets now.
func (c *consumer) dropCutGapMaps(ctx context.Context, gained []kafka.Partition, commits map[kafka.Partition]stored, ends kafka.Offsets) {
	epochs := map[kafka.Partition]int32{}
	for _, id := range gained {
		if s := commits[id]; len(s.Done) > 0 && s.leaderEpoch >= 0 {
			epochs[id] = s.leaderEpoch
		}
	}
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	epochEnds := kafka.EpochEnds(ctx, c.client.Client, epochs)
	for _, id := range gained {
		s := commits[id]
		if len(s.Done) > 0 && (has(ends, id) && s.End() > ends[id] || has(epochEnds, id) && s.End() > epochEnds[id]) {
			c.host.Log.Warn("the log was cut: records above the commit will be delivered again", "topic", id.Topic, "partition", id.Partition)
			s.Done = nil
			commits[id] = s
		}
	}
}

// among returns the current epochs of those of the partitions that have one.
func (c *consumer) among(partitions map[string][]int32) []*partition {
	return slices.DeleteFunc(c.owned(), func(p *partition) bool { return !slices.Contains(partitions[p.id.Topic], p.id.Partition) })
}

// onRevoked drops what has not started, waits a bounded time for what has, and commits.
func (c *consumer) onRevoked(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
	c.group.lock()
	defer c.group.unlock()
	leaving := c.among(revoked)
	if len(leaving) == 0 {
		return
	}
	c.refuseIfAtomic(leaving, errRevoked)
	if !c.settle(leaving) {
		c.host.Log.Warn("the drain limit has passed: cancelling work for revoked partitions", "partitions", len(leaving))
	}
	leaving = c.among(revoked) // a call may have sought meanwhile
	if err := c.handOver(context.Background(), leaving); err != nil {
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

// handOver ends the partitions' epochs, and commits what was done in them.
func (c *consumer) handOver(ctx context.Context, leaving []*partition) error {
	for _, p := range leaving {
		p.tracker.End(errRevoked)
	}
	c.notify(c.OnRevoked, leaving)
	if c.ManualCommit || c.host.Atomic && !c.host.Complete() {
		return nil
	}
	if err := kafka.Persist(ctx, lastCommitLimit, isEvicted, c.commit); !errors.Is(err, ledger.ErrClosed) {
		return err
	}
	return nil
}

func (c *consumer) onLost(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	c.group.lock()
	defer c.group.unlock()
	gone := c.among(lost)
	if len(gone) == 0 {
		return
	}
	c.host.Log.Warn("partitions were lost: their next owner will repeat what is not committed", "partitions", len(gone))
	if c.refuseIfAtomic(gone, errLost); c.finished.Load() {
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

// drop forgets partitions. No commit for them is under way when it returns.
func (c *consumer) drop(gone []*partition, cause error) {
	for _, p := range gone {
		p.tracker.End(cause)
	}
	c.owner.lock()
	defer c.owner.unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range gone {
		if p = c.partitions[p.id]; p != nil {
			p.tracker.End(cause)
			p.releaseUncommitted()
			c.pause(p, ^uint8(0), false) // the client's pauses outlive an assignment
			delete(c.partitions, p.id)
			delete(c.seeks, p.id)
		}
	}
}

// notify calls one of the user's callbacks.
func (c *consumer) notify(callback func(context.Context, []Partition), partitions []*partition) {
	defer func() {
		if value := recover(); value != nil {
			c.host.Fail(fmt.Errorf("source: a partition callback: %w", &stream.PanicError{Value: value, Stack: debug.Stack()}))
		}
	}()
	if callback != nil && len(partitions) > 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), lastCommitLimit)
		defer cancel()
		callback(ctx, ids[Partition](partitions))
	}
}
