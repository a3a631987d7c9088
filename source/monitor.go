package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafka"
)

const (
	monitorInterval = 2 * time.Second
	// answerLimit is how long a broker gets to answer a question that we can do without.
	answerLimit = 3 * time.Second
)

// monitor asks the partitions' leaders for their end offsets. That keeps lag true while the pipeline is not polling,
// and finds an outage, which never reaches a poll.
func (c *consumer) monitor() {
	for down, missed := false, false; ; {
		select {
		case <-time.After(monitorInterval):
		case <-c.ctx.Done():
			return
		}
		c.tendGroup()
		err := c.refreshEnds()
		missing := c.missingTopic(errors.Is(err, kerr.UnknownTopicOrPartition))
		if c.ctx.Err() != nil {
			return
		}
		if missed && missing != nil { // once may be a broker that is behind
			c.host.Fail(fmt.Errorf("source: %w", missing))
			return
		}
		if missed = missing != nil; err == nil {
			if down {
				c.host.Log.Info("the brokers answer again")
			}
			down = false
			c.dials.failure.Store(nil)
			c.clearCondition("broker")
			continue
		}
		if failure := c.dials.failure.Load(); failure != nil {
			err = *failure // it says more than a timeout
		}
		if !down {
			c.host.Log.Warn("a broker does not answer; waiting for it", "error", err)
		}
		down = true
		c.setCondition(health.Condition{Name: "broker", Detail: err.Error()})
	}
}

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
	owned := kafka.ByTopic(slices.Values(ids[kafka.Partition](c.owned())))
	doubtful := slices.DeleteFunc(slices.Clone(c.Topics), func(topic string) bool { return !all && has(owned, topic) })
	if len(doubtful) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, answerLimit)
	defer cancel()
	if _, err := kafka.Describe(ctx, c.client.Client, doubtful...); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return err
	}
	return nil
}

// A groupWatch puts the reason for not being in the group into readiness.
type groupWatch struct{ *consumer }

// OnGroupManageError implements kgo.HookGroupManageError.
func (w groupWatch) OnGroupManageError(err error) {
	if w.ctx.Err() == nil {
		w.setCondition(health.Condition{Name: "group", Detail: fmt.Sprintf("joining %s again: %v", w.Group, err)})
	}
}

// A dialWatch keeps the latest failure to connect.
type dialWatch struct{ failure atomic.Pointer[error] }

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (d *dialWatch) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err != nil {
		d.failure.Store(&err)
	}
}

func (c *consumer) setCondition(condition health.Condition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	condition.Starting = condition.Starting || c.conditions[condition.Name].Starting
	c.conditions[condition.Name] = condition
}

func (c *consumer) clearCondition(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.conditions, name)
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
	for _, name := range slices.Sorted(maps.Keys(c.conditions)) {
		s.Conditions = append(s.Conditions, c.conditions[name])
	}
}

func (c *consumer) describe() []health.Partition {
	all := c.owned()
	described := make([]health.Partition, len(all))
	for i, p := range all {
		open, done := p.tracker.Unsettled(), p.tracker.Position()
		c.mu.Lock()
		d := health.Partition{
			Topic: p.id.Topic, Partition: p.id.Partition, Committed: p.committed.Offset, End: p.end,
			Lag: max(0, p.end-max(p.committed.Offset, p.start, 0)), InFlight: open.Count, Oldest: -1, Paused: p.pauses != 0,
		}
		d.Uncommitted = max(0, done.Offset-max(p.committed.Offset, p.start, 0))
		d.DoneAhead, d.BehindGap = offsetsIn(p.committed.Done), offsetsIn(done.Done)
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
