package source

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

const (
	// endQuiet is how long polls must be empty before UntilEnd asks the brokers why.
	endQuiet = 300 * time.Millisecond
	// othersLimit is how long a member that cannot commit yet waits for the partitions of others, who may be waiting
	// for it in turn. It is above the session timeout, so that a dead member's partitions arrive first.
	othersLimit = 2 * time.Minute
)

// endState is what the poll loop knows of its way to the end.
type endState struct {
	asked        time.Time                // when it last got a record, or asked
	elsewhere    map[kafka.Partition]bool // finished by others, or empty
	waitingSince time.Time
	endFlush     func()
}

// atEnd reports whether every partition seen at start has been read to its end here, or committed to it by another
// member. The own partitions alone would not do: a member that has just joined may have none yet.
func (c *consumer) atEnd(ctx context.Context, idle bool) bool {
	unread, foreign := c.unfinished()
	if len(unread) > 0 {
		c.stopWaitingForOthers()
	} else if len(foreign) == 0 {
		return c.finish()
	}
	if !idle || c.asked.IsZero() {
		c.asked = time.Now()
	}
	if time.Since(c.asked) < endQuiet {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	for _, p := range unread {
		c.passUnreadable(ctx, p)
	}
	if len(unread) == 0 && c.Group != "" {
		c.waitForOthers(ctx, foreign)
	}
	c.asked = time.Now()
	return false
}

// finish declares that all has been read, unless a revoke is under way or has just dropped some of it.
func (c *consumer) finish() bool {
	if c.group.TryLock() {
		defer c.group.Unlock()
		unread, foreign := c.unfinished()
		c.finished.Store(len(unread)+len(foreign) == 0)
	}
	return c.finished.Load()
}

// unfinished returns the own partitions that have not reached their end, and the others' that are not known to have.
func (c *consumer) unfinished() (unread []*partition, foreign []kafka.Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, end := range c.ends {
		p := c.partitions[id]
		switch {
		case p == nil && !c.elsewhere[id]:
			foreign = append(foreign, id)
		case p == nil:
		case p.pauses&halted != 0 || max(p.tracker.Next(), p.start, 0) < end:
			unread = append(unread, p)
		default:
			c.pause(p, atEnd, true)
		}
	}
	return unread, foreign
}

// passUnreadable finishes a partition whose last offsets the client will never return.
func (c *consumer) passUnreadable(ctx context.Context, p *partition) {
	c.mu.Lock()
	at, paused := max(p.tracker.Next(), p.start), p.pauses != 0
	c.mu.Unlock()
	if at < 0 || paused {
		return
	}
	// An error leaves it short of the end, to be tried again.
	at, _ = kafka.Scan(ctx, c.client.Client, p.id, at, c.ends[p.id], c.isolation, func([]*kgo.Record) bool { return false })
	if at >= c.ends[p.id] {
		p.tracker.Advance(c.ends[p.id])
	}
}

// waitForOthers commits this member's part, for which the others wait in turn, and looks at theirs.
func (c *consumer) waitForOthers(ctx context.Context, foreign []kafka.Partition) {
	if c.endFlush == nil && len(c.owned()) > 0 {
		c.endFlush, c.waitingSince = c.host.Flush(), time.Now()
	}
	if (c.ManualCommit || c.host.Atomic) && c.endFlush != nil && time.Since(c.waitingSince) > othersLimit {
		c.host.Fail(fmt.Errorf("source: another member of group %q keeps %v unfinished; give this run a group of its own", c.Group, foreign[0]))
	}
	c.throttle.Hurry()
	commits, err := c.fetchCommits(ctx, foreign)
	if err != nil {
		return
	}
	starts, ends := c.bounds(ctx, foreign)
	if c.elsewhere == nil {
		c.elsewhere = map[kafka.Partition]bool{}
	}
	for _, id := range foreign {
		at := max(starts[id], c.starts[id])
		if s, ok := commits[id]; ok {
			at = s.Offset
		}
		// A commit beyond the log is for the partition's owner to report.
		c.elsewhere[id] = at >= c.ends[id] && at <= ends[id]
	}
}

// finishTail gives the records in flight a while to start and finish. Once all has been read, a record that a revoke
// drops does not come back to this run.
func (c *consumer) finishTail(leaving []*partition, limit time.Duration) {
	defer c.host.Flush()()
	busy := func(p *partition) bool { return !p.tracker.Epoch().Ended() && p.tracker.Unsettled().Count > 0 }
	for deadline := time.Now().Add(limit); slices.ContainsFunc(leaving, busy) && time.Now().Before(deadline); {
		time.Sleep(recheck)
	}
}

// noteUnfinished remembers a dropped partition that this run has left short of its end, and will not read again. The
// caller holds group.
func (c *consumer) noteUnfinished(gone []*partition) {
	for _, p := range gone {
		done := p.tracker.Position()
		if c.rolling() { // finished work can be impossible to commit
			done = p.base
		}
		if c.finished.Load() && max(done.Offset, p.start, 0) < c.ends[p.id] {
			c.shortfall = fmt.Errorf("%w: a revoke or a seek has left the last records of %v undone", stream.ErrIncomplete, p.id)
		}
	}
}

func (c *consumer) stopWaitingForOthers() {
	if c.endFlush != nil {
		c.endFlush()
		c.endFlush = nil
	}
}

func (c *consumer) fetchCommits(ctx context.Context, partitions []kafka.Partition) (map[kafka.Partition]stored, error) {
	if c.session != nil {
		return c.loadFromStore(ctx, partitions)
	}
	group := kmsg.NewOffsetFetchRequestGroup()
	group.Group = c.Group
	for topic, numbers := range kafka.ByTopic(slices.Values(partitions)) {
		group.Topics = append(group.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic, Partitions: numbers})
	}
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Groups = append(req.Groups, group)
	resp, err := req.RequestWith(ctx, c.client)
	if err == nil && len(resp.Groups) > 0 {
		err = kerr.ErrorForCode(resp.Groups[0].ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	return c.readCommits(resp)
}
