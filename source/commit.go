package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
)

const (
	// maxMetadata is the default of the broker's offset.metadata.max.bytes.
	maxMetadata = 4096
	// commitLimit bounds one periodic commit, and lastCommitLimit all tries at a revoke or a stop.
	commitLimit     = 15 * time.Second
	lastCommitLimit = 5 * time.Second
	// commitGrace is how long a periodic commit may go on after a stop.
	commitGrace = 2 * time.Second
)

// commitLoop is the throttle: it commits at each interval, and sooner after a failure.
func (c *consumer) commitLoop() {
	if c.ManualCommit || c.host.Atomic {
		return
	}
	c.throttle.Run(c.ctx, c.CommitInterval, c.commitOnce, func(err error) {
		c.host.Log.Warn("commits keep failing, and will be tried again", "error", err)
	})
}

// commitOnce gives a commit that is under way at a stop a moment to be answered. One that is cancelled counts as
// failed, and could still reach a store after the last one.
func (c *consumer) commitOnce() error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), commitLimit)
	defer cancel()
	defer context.AfterFunc(c.ctx, func() { time.AfterFunc(commitGrace, cancel) })()
	return c.commit(ctx)
}

// commit stores the positions that have changed.
func (c *consumer) commit(ctx context.Context) error {
	if err := c.owner.LockWithin(ctx); err != nil {
		return fmt.Errorf("source: committing: %w", err)
	}
	defer c.owner.Unlock()
	commit := c.commitAlone
	if c.claimed() {
		commit = c.commitThroughSink
	}
	changed, err := commit(ctx)
	if !changed && err == nil {
		return nil
	}
	c.host.CountCommit(err)
	if c.OnCommit != nil && !errors.Is(err, host.ErrClosed) {
		c.protect("OnCommit", func() { c.OnCommit(err) })
	}
	return c.judge(err)
}

// committable returns the partitions whose positions are ours to store.
func (c *consumer) committable() []*partition {
	all := c.owned()
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(all, func(p *partition) bool { return p.pauses&fenced != 0 })
}

func (c *consumer) commitAlone(ctx context.Context) (bool, error) {
	changed := map[kafka.Partition]stored{}
	for _, p := range c.committable() {
		position := p.tracker.Position()
		c.mu.Lock()
		if position.Offset >= 0 && !position.Equal(p.committed) {
			changed[p.id] = stored{position, p.leaderEpoch, p.topicID}
		}
		c.mu.Unlock()
	}
	return len(changed) > 0, c.save(ctx, changed)
}

// saveFirst stores the starts of partitions that are not tracked yet.
func (c *consumer) saveFirst(ctx context.Context, starts map[kafka.Partition]stored) error {
	if len(starts) == 0 {
		return nil
	}
	c.owner.Lock()
	defer c.owner.Unlock()
	return kafka.Persist(ctx, lastCommitLimit, isEvicted, func(ctx context.Context) error { return c.save(ctx, starts) })
}

// save stores positions, with shorter gap maps if the broker wants them so. The caller holds owner.
func (c *consumer) save(ctx context.Context, positions map[kafka.Partition]stored) error {
	if len(positions) == 0 {
		return nil
	}
	if c.session != nil {
		return c.saveToStore(ctx, positions)
	}
	for {
		err := c.send(ctx, positions)
		if err == nil {
			return nil
		}
		if !errors.Is(err, kerr.OffsetMetadataTooLarge) || c.gapLimit == 0 {
			return fmt.Errorf("source: committing for group %q: %w", c.Group, err)
		}
		c.gapLimit /= 2
	}
}

// send commits positions to the group. With a store they are only a copy: they have no gap map, and do not count as
// committed.
func (c *consumer) send(ctx context.Context, positions map[kafka.Partition]stored) (result error) {
	offsets := map[kafka.Partition]kafka.Commit{}
	for id, s := range positions {
		var gaps string
		if c.session == nil {
			gaps, _ = s.GapMap(c.gapLimit)
		}
		offsets[id] = kafka.Commit{EpochOffset: kgo.EpochOffset{Epoch: s.leaderEpoch, Offset: s.Offset}, Metadata: gaps}
	}
	resp, err := kafka.CommitOffsets(ctx, c.client.Client, offsets)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			id := kafka.Partition{Topic: t.Topic, Partition: p.Partition}
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				result = fmt.Errorf("%v: %w", id, err)
			} else if s, ok := positions[id]; ok && c.session == nil {
				c.noteCommitted(id, s)
			}
		}
	}
	return result
}

func (c *consumer) noteCommitted(id kafka.Partition, s stored) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.partitions[id]; p != nil {
		p.committed = s.Position
	}
}

// isEvicted reports whether a commit failed in a way that no retry by this member can mend.
func isEvicted(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedMemberEpoch) || errors.Is(err, host.ErrClosed) || isFatal(err)
}
