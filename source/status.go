package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
)

const (
	monitorInterval = 2 * time.Second
	// answerLimit is how long a broker gets to answer a question that we can do without.
	answerLimit = 3 * time.Second
)

// A status is what keeps a source from being ready.
type status struct {
	dials      dialWatch
	statusMu   sync.Mutex
	conditions map[string]health.Condition
}

// monitor calls refresh at intervals. That keeps lag true while the pipeline is not polling, and finds an outage, which
// never reaches a poll. missingTopic is told whether refresh has given cause for doubt.
func (c *status) monitor(ctx context.Context, h *host.Host, refresh func() error, missingTopic func(doubt bool) error) {
	for down, missed := false, false; ; {
		select {
		case <-time.After(monitorInterval):
		case <-ctx.Done():
			return
		}
		err := refresh()
		missing := missingTopic(errors.Is(err, kerr.UnknownTopicOrPartition))
		if ctx.Err() != nil {
			return
		}
		if missed && missing != nil { // once may be a broker that is behind
			h.Fail(fmt.Errorf("source: %w", missing))
			return
		}
		missed = missing != nil
		c.noteBrokers(h, err, down)
		down = err != nil
	}
}

// noteBrokers puts the result of a refresh into readiness, and logs the beginning and the end of an outage.
func (c *status) noteBrokers(h *host.Host, err error, wasDown bool) {
	if err == nil {
		if wasDown {
			h.Log.Info("the brokers answer again")
		}
		c.dials.failure.Store(nil)
		c.clearCondition("broker")
		return
	}
	if failure := c.dials.failure.Load(); failure != nil {
		err = *failure // it says more than a timeout
	}
	if !wasDown {
		h.Log.Warn("a broker does not answer; waiting for it", "error", err)
	}
	c.setCondition(health.Condition{Name: "broker", Detail: err.Error()})
}

// deletedTopic returns an error if the brokers say that one of the topics does not exist.
func deletedTopic(ctx context.Context, client *kgo.Client, topics []string) error {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	if _, err := kafka.Describe(ctx, client, topics...); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return err
	}
	return nil
}

// A dialWatch keeps the latest failure to connect.
type dialWatch struct{ failure atomic.Pointer[error] }

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (d *dialWatch) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err != nil {
		d.failure.Store(&err)
	}
}

func (c *status) setCondition(condition health.Condition) {
	c.statusMu.Lock()
	defer c.statusMu.Unlock()
	condition.Starting = condition.Starting || c.conditions[condition.Name].Starting
	if c.conditions == nil {
		c.conditions = map[string]health.Condition{}
	}
	c.conditions[condition.Name] = condition
}

// updateCondition changes the detail of a condition, if it is there.
func (c *status) updateCondition(name, detail string) {
	c.statusMu.Lock()
	defer c.statusMu.Unlock()
	if condition, ok := c.conditions[name]; ok {
		condition.Detail = detail
		c.conditions[name] = condition
	}
}

func (c *status) clearCondition(name string) {
	c.statusMu.Lock()
	defer c.statusMu.Unlock()
	delete(c.conditions, name)
}

func (c *status) reportConditions(s *health.Snapshot) {
	c.statusMu.Lock()
	defer c.statusMu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.conditions)) {
		s.Conditions = append(s.Conditions, c.conditions[name])
	}
}
