package source

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafka"
)

func (c *consumer) refreshEnds() error {
	ctx, cancel := context.WithTimeout(c.ctx, answerLimit)
	defer cancel()
	all := c.owned()
	if len(all) == 0 {
		return c.client.Ping(ctx)
	}
	ends, err := kafka.List(ctx, c.client.Client, kafka.ReadableEnd(c.isolation), ids[kafka.Partition](all))
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range all {
		if end, ok := ends[p.id]; ok {
			p.end = end
		}
	}
	return err
}

// missingTopic returns an error if one of the Topics has been deleted, which no poll reports. It asks about those
// that this member has no partition of, or about all.
func (c *consumer) missingTopic(all bool) error {
	owned := topicsOf(ids[kafka.Partition](c.owned()))
	doubtful := slices.DeleteFunc(slices.Clone(c.Topics), func(topic string) bool { return !all && slices.Contains(owned, topic) })
	if len(doubtful) == 0 {
		return nil
	}
	return deletedTopic(c.ctx, c.client.Client, doubtful)
}

// A groupWatch puts the reason for not being in the group into readiness.
type groupWatch struct{ *consumer }

// OnGroupManageError implements kgo.HookGroupManageError.
func (w groupWatch) OnGroupManageError(err error) {
	if w.ctx.Err() == nil {
		w.setCondition(health.Condition{Name: "group", Detail: fmt.Sprintf("joining %s again: %v", w.Group, err)})
	}
}

// report adds the source's state to a snapshot.
func (c *consumer) report(s *health.Snapshot) {
	partitions := c.describe()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.left != nil {
		partitions = c.left
	}
	for _, p := range partitions {
		s.InFlight += p.InFlight
	}
	s.Partitions = append(s.Partitions, partitions...)
	s.LostOffsets += c.lost.Load()
	c.reportConditions(s)
}

func (c *consumer) describe() []health.Partition {
	all := c.owned()
	described := make([]health.Partition, len(all))
	for i, p := range all {
		open, done := p.tracker.Unsettled(), p.tracker.Position()
		c.mu.Lock()
		resumeAt := max(p.committed.Offset, p.start, 0)
		d := health.Partition{
			Topic: p.id.Topic, Partition: p.id.Partition, Committed: p.committed.Offset, End: p.end,
			Lag: max(0, p.end-resumeAt), Uncommitted: max(0, done.Offset-resumeAt),
			DoneAhead: offsetsIn(p.committed.Done), BehindGap: offsetsIn(done.Done),
			InFlight: open.Count, Oldest: -1, Paused: p.pauses != 0,
		}
		c.mu.Unlock()
		if open.Count > 0 {
			d.Oldest, d.OldestAge = open.Oldest, time.Since(open.Received)
		}
		described[i] = d
	}
	return described
}

func offsetsIn(ranges []ack.Range) (n int64) {
	for _, r := range ranges {
		n += r.To - r.From
	}
	return n
}
