package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
)

const (
	// maxMetadata is the default of the broker's offset.metadata.max.bytes.
	maxMetadata = 4096
	// commitLimit bounds one periodic commit, and lastCommitLimit all tries at a revoke or a stop.
	commitLimit     = 15 * time.Second
	lastCommitLimit = 5 * time.Second
	// lastingFailure is how long commits must have failed for readiness to fail.
	lastingFailure = 2 * time.Second
)

// commitLoop is the throttle: it commits at each interval, and sooner after a failure.
func (c *consumer) commitLoop() {
	if c.ManualCommit || c.host.Atomic {
		return
	}
	timer := time.NewTimer(c.CommitInterval)
	defer timer.Stop()
	var failingSince time.Time
	for hurry := c.commitNow; ; {
		select {
		case <-timer.C:
		case <-hurry:
		case <-c.ctx.Done():
			return
		}
		began := time.Now()
		switch err := c.commitOnce(); {
		case err == nil:
			failingSince, hurry = time.Time{}, c.commitNow
			c.clearCondition("commit")
			timer.Reset(c.CommitInterval - time.Since(began))
		case errors.Is(err, ledger.ErrClosed):
			return
		default:
			failingSince, hurry = cmp.Or(failingSince, began), nil
			failing := time.Since(failingSince)
			if failing > lastingFailure && c.setCondition(health.Condition{Name: "commit", Detail: err.Error()}) {
				c.host.Log.Warn("commits keep failing, and will be tried again", "error", err)
			}
			timer.Reset(min(20*time.Millisecond+failing/2, time.Second))
		}
	}
}

// commitOnce gives a commit that is under way at a stop a moment to be answered: if it were cancelled, it could reach
// the broker after the last one.
func (c *consumer) commitOnce() error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), commitLimit)
	defer cancel()
	grace := time.AfterFunc(commitLimit, cancel)
	defer grace.Stop()
	defer context.AfterFunc(c.ctx, func() { grace.Reset(2 * time.Second) })()
	return c.commit(ctx)
}

// commit stores the positions that have changed.
func (c *consumer) commit(ctx context.Context) error {
	if err := c.owner.lockWithin(ctx); err != nil {
		return fmt.Errorf("source: committing: %w", err)
	}
	defer c.owner.unlock()
	if c.claimed() {
		return c.commitThroughSink()
	}
	changed := map[kafka.Partition]stored{}
	for _, p := range c.owned() {
		position := p.tracker.Position()
		c.mu.Lock()
		if position.Offset >= 0 && !position.Equal(p.committed) {
			changed[p.id] = stored{position, p.leaderEpoch}
		}
		c.mu.Unlock()
	}
	return c.save(ctx, changed)
}

// saveFirst stores the starts of partitions that are not tracked yet.
func (c *consumer) saveFirst(ctx context.Context, starts map[kafka.Partition]stored) error {
	if len(starts) == 0 {
		return nil
	}
	c.owner.lock()
	defer c.owner.unlock()
	return kafka.Persist(ctx, lastCommitLimit, isEvicted, func(ctx context.Context) error { return c.save(ctx, starts) })
}

// save commits positions to the group, with shorter gap maps if the broker wants them so. The caller holds owner.
func (c *consumer) save(ctx context.Context, positions map[kafka.Partition]stored) error {
	for len(positions) > 0 {
		err := c.send(ctx, positions)
		if err == nil {
			break
		}
		if !errors.Is(err, kerr.OffsetMetadataTooLarge) || c.gapLimit == 0 {
			return fmt.Errorf("source: committing for group %q: %w", c.Group, err)
		}
		c.gapLimit /= 2
	}
	return nil
}

func (c *consumer) send(ctx context.Context, positions map[kafka.Partition]stored) (result error) {
	offsets := map[kafka.Partition]kafka.Commit{}
	for id, s := range positions {
		gaps, _ := s.GapMap(c.gapLimit)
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
			} else if s, ok := positions[id]; ok {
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
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedMemberEpoch) || errors.Is(err, ledger.ErrClosed) || isFatal(err)
}
