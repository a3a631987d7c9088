package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

// stored is a partition's position as it is kept, with the latest leader epoch that its writer had seen.
type stored struct {
	ack.Position
	leaderEpoch int32
	topicID     string // if there is a store
}

func has[K comparable, V any](m map[K]V, key K) bool {
	_, ok := m[key]
	return ok
}

// topicsOf names each of the partitions' topics once.
func topicsOf(partitions []kafka.Partition) []string {
	return slices.Collect(maps.Keys(kafka.ByTopic(slices.Values(partitions))))
}

// parse returns a stored position, less a gap map that cannot be read where that costs only a replay.
func (c *consumer) parse(id kafka.Partition, offset int64, gaps string, leaderEpoch int32) (stored, error) {
	position, err := ack.ParsePosition(offset, gaps)
	if err != nil && c.claimed() {
		err = fmt.Errorf("source: %v: %w, so outputs could be doubled; run the release that wrote it, or reset the position", id, err)
		c.host.Fail(err)
		return stored{}, err
	}
	if err != nil {
		c.host.Log.Warn("records above the commit will be delivered again", "topic", id.Topic, "partition", id.Partition, "error", err)
	}
	return stored{Position: position, leaderEpoch: leaderEpoch}, nil
}

// assume takes partitions over from their positions: the store's if there is one, and else the group's commits. The
// caller holds group.
func (c *consumer) assume(ctx context.Context, gained []kafka.Partition, commits map[kafka.Partition]stored) (err error) {
	var topicIDs map[string]string
	if c.session != nil {
		if commits, topicIDs, err = c.takeFromStore(ctx, gained); err != nil {
			return err
		}
	}
	// Without a commit now, a crash before the first one would move a start of "latest" past unread records.
	first := map[kafka.Partition]stored{}
	for _, id := range gained {
		if start, ok := c.starts[id]; ok && !has(commits, id) {
			first[id] = stored{ack.Position{Offset: start}, -1, topicIDs[id.Topic]}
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
	c.notify(c.OnAssigned, c.beginAll(gained, commits, topicIDs, starts, ends))
	return nil
}

// beginAll starts an epoch of each partition at its commit, and returns those that are new to this member. The others
// had been fenced.
func (c *consumer) beginAll(gained []kafka.Partition, commits map[kafka.Partition]stored, topicIDs map[string]string, starts, ends kafka.Offsets) (begun []*partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range gained {
		from, ok := commits[id]
		if !ok {
			from.Offset, from.leaderEpoch = -1, -1
		}
		at, again := from.Position, has(c.partitions, id)
		if again && !ok { // the client has to be moved back
			at.Offset = starts[id]
		}
		p := c.begin(id, at)
		p.committed, p.leaderEpoch, p.topicID = from.Position, from.leaderEpoch, topicIDs[id.Topic]
		if has(starts, id) && has(ends, id) {
			p.start, p.end = starts[id], ends[id]
		}
		c.checkRange(p, starts, ends)
		if !again {
			begun = append(begun, p)
		}
	}
	return begun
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

// handOver ends the partitions' epochs, and commits what was done in them.
func (c *consumer) handOver(ctx context.Context, leaving []*partition) error {
	for _, p := range leaving {
		p.tracker.End(errRevoked)
	}
	c.notify(c.OnRevoked, leaving)
	if c.ManualCommit || c.host.Atomic && !c.host.Complete() {
		return nil
	}
	defer c.mirror(ctx)
	if err := kafka.Persist(ctx, lastCommitLimit, isEvicted, c.commit); !errors.Is(err, host.ErrClosed) {
		return err
	}
	return nil
}

// drop forgets partitions. No commit for them is under way when it returns.
func (c *consumer) drop(gone []*partition, cause error) {
	for _, p := range gone {
		p.tracker.End(cause)
	}
	c.owner.Lock()
	defer c.owner.Unlock()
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
	if callback != nil && len(partitions) > 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), lastCommitLimit)
		defer cancel()
		c.protect("a partition callback", func() { callback(ctx, ids[Partition](partitions)) })
	}
}

// protect turns a panic in the user's code into the run's error.
func (c *consumer) protect(what string, call func()) {
	defer func() {
		if value := recover(); value != nil {
			c.host.Fail(fmt.Errorf("source: %s: %w", what, &stream.PanicError{Value: value, Stack: debug.Stack()}))
		}
	}()
	call()
}
