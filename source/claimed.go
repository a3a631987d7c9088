package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
)

// offerLedger lets a sink take over the storing of positions.
func (c *consumer) offerLedger() {
	var unfit error
	if c.ManualCommit {
		unfit = errors.New("the source has ManualCommit, and a transaction commits by itself; leave it out")
	} else if c.isolation == 0 {
		unfit = errors.New("the source reads uncommitted records, which may be aborted later; leave kgo.FetchIsolationLevel out")
	}
	if c.ledger = ledger.Of(c.host); c.Store != nil {
		c.ledger.Store = c.Store
	}
	c.ledger.Offer(c.Group, c.commit, c.throttle.Hurry, unfit)
}

// claimed reports whether a sink stores the positions. Replaying a record is then to double its outputs.
func (c *consumer) claimed() bool { return c.ledger.Committer != nil }

// rolling reports whether the sink keeps outputs in memory until each commit, so that records stay in flight till then.
func (c *consumer) rolling() bool { return c.claimed() && !c.host.Atomic }

// A replaced epoch was ended by a seek. What it finished below until will not be read again, so the outputs that the
// sink holds for that are committed with the new position.
type replaced struct {
	*partition
	until int64
}

// replace returns the replaced epochs of a partition that is moved to the offset. The caller holds mu.
func (c *consumer) replace(p *partition, offset int64) (all []replaced) {
	if !c.rolling() {
		return nil
	}
	for _, old := range p.replaced {
		all = append(all, replaced{old.partition, min(old.until, offset)})
	}
	return append(all, replaced{p, offset})
}

// commitThroughSink has the sink commit what is done. The caller holds owner.
func (c *consumer) commitThroughSink(context.Context) (changed bool, err error) {
	c.committing.Store(true)
	defer c.committing.Store(false)
	all, books := c.committable(), &ledger.Books{GapLimit: c.gapLimit, Session: c.session}
	books.MemberID, books.Generation = c.client.GroupMetadata()
	if id := kafka.Setting[string](c.settings, "InstanceID"); id != "" {
		books.InstanceID = &id
	}
	for _, p := range all {
		a := &ledger.Account{ID: p.id, Epoch: p.tracker.Epoch(), Done: p.tracker.Position()}
		c.mu.Lock()
		a.Base, a.Stored, a.LeaderEpoch, a.TopicID = p.base, p.committed, p.leaderEpoch, p.topicID
		earlier := p.replaced
		c.mu.Unlock()
		books.Accounts = append(books.Accounts, a)
		for _, old := range earlier {
			books.Replaced = append(books.Replaced, ledger.Replaced{Epoch: old.tracker.Epoch(), Done: old.tracker.Position(), Until: old.until})
		}
	}
	deadline := time.Now().Add(min(c.CommitInterval, ledger.Interval))
	books.Reading = func() bool { return !c.starved.Load() && c.ctx.Err() == nil && time.Now().Before(deadline) }
	books.Reread = func() bool {
		if time.Now().After(deadline) {
			return false
		}
		for i, a := range books.Accounts {
			a.Done = all[i].tracker.Position()
			c.mu.Lock()
			a.LeaderEpoch = all[i].leaderEpoch
			c.mu.Unlock()
		}
		return true
	}
	// Not the caller's context: to cancel a transaction's end is to lose its outcome.
	if err := c.ledger.Committer(c.lastChance, books); err != nil {
		if errors.Is(err, kerr.OffsetMetadataTooLarge) {
			c.gapLimit /= 2
		}
		return true, err
	}
	for i, a := range books.Accounts {
		c.noteCommitted(a.ID, stored{Position: a.Done})
		c.afterCommit(all[i], a)
	}
	return len(books.Changed()) > 0, nil
}

func (c *consumer) afterCommit(p *partition, a *ledger.Account) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.base, p.replaced = a.Done, nil
	p.uncommitted = slices.DeleteFunc(p.uncommitted, func(ch *chunk) bool { return ch.releaseCovered(a.Done) })
	if !a.Spoiled || c.partitions[p.id] != p || p.tracker.Epoch().Ended() {
		return
	}
	if c.finished.Load() {
		c.host.Fail(fmt.Errorf("source: the last records of %v share outputs with a partition that has gone, and cannot be committed", p.id))
		return
	}
	c.host.Log.Warn("reading again from the commit: outputs held records of a partition that has gone", "topic", p.id.Topic, "partition", p.id.Partition)
	c.begin(p.id, a.Done).leaderEpoch = p.leaderEpoch
}

// releaseCovered frees the budget of the chunk's records that are committed, and reports whether that is all.
func (c *chunk) releaseCovered(committed ack.Position) bool {
	open := 0
	if c.handles.At(len(c.records)-1).Origin().Offset >= committed.Offset {
		for i := range c.records {
			if !committed.Covers(c.handles.At(i).Origin().Offset) {
				open++
			}
		}
	}
	c.free(int(c.left) - open)
	return open == 0
}

// releaseUncommitted frees the budget of an epoch that is over. The caller holds mu.
func (p *partition) releaseUncommitted() {
	for _, ch := range p.uncommitted {
		ch.free(int(ch.left))
	}
	p.uncommitted = nil
}
