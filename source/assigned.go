package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafka"
)

// discoverInterval is how often a source with no group looks for new partitions.
const discoverInterval = 5 * time.Second

// discover lists the partitions that the source is to read.
func (c *consumer) discover(ctx context.Context, client *kgo.Client) ([]kafka.Partition, error) {
	topics, err := kafka.Describe(ctx, client, c.Topics...)
	if err != nil {
		return nil, err
	}
	return c.wanted(topics)
}

func (c *consumer) wanted(topics []kmsg.MetadataResponseTopic) (partitions []kafka.Partition, err error) {
	for i, t := range topics {
		if !c.reads(*t.Topic) || t.IsInternal && c.Pattern != "" {
			continue
		}
		if len(c.Partitions) > 0 && int(slices.Max(c.Partitions)) >= len(t.Partitions) {
			return nil, fmt.Errorf("the Partitions are %v, and topic %q has %d", c.Partitions, *t.Topic, len(t.Partitions))
		}
		for _, p := range kafka.PartitionsOf(topics[i : i+1]) {
			if len(c.Partitions) == 0 || slices.Contains(c.Partitions, p.Partition) {
				partitions = append(partitions, p)
			}
		}
	}
	return partitions, nil
}

// assignLoop stands in for a group: it takes each partition that it finds, and keeps it.
func (c *consumer) assignLoop() {
	for {
		pause := discoverInterval
		if err := c.assignNew(); err != nil {
			pause = time.Second // the monitor reports an outage, and takeFromStore what no retry can mend
		}
		select {
		case <-time.After(pause):
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *consumer) assignNew() error {
	topics, err := kafka.Describe(c.ctx, c.client.Client, c.Topics...)
	if err != nil {
		return err
	}
	found, err := c.wanted(topics)
	if err != nil {
		return err
	}
	c.group.Lock()
	defer c.group.Unlock()
	c.dropDeleted(idsOf(topics))
	c.mu.Lock()
	gained := slices.DeleteFunc(found, func(id kafka.Partition) bool { return has(c.partitions, id) })
	c.mu.Unlock()
	if len(gained) == 0 {
		return nil
	}
	if err := c.assume(c.ctx, gained, nil); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock() // so that no seek comes between reading an offset and giving it to the client
	var offsets map[string]map[int32]kgo.Offset
	for _, id := range gained {
		offsets = kafka.Nest(offsets, id, c.partitions[id].firstOffset())
	}
	c.client.AddConsumePartitions(offsets)
	c.clearCondition("positions")
	return nil
}

// dropDeleted lets go of topics that are gone, or are no longer the ones that were read. A successor of the same name is
// then gained like any other, and judged by its stored position. The caller holds group.
func (c *consumer) dropDeleted(topicIDs map[string]string) {
	gone := c.owned()
	c.mu.Lock()
	gone = slices.DeleteFunc(gone, func(p *partition) bool {
		id, exists := topicIDs[p.id.Topic]
		return exists && (id == p.topicID || id == "" || p.topicID == "")
	})
	c.mu.Unlock()
	if len(gone) == 0 {
		return
	}
	c.refuseIfAtomic(gone, errLost)
	c.drop(gone, errLost)
	for _, topic := range topicsOf(ids[kafka.Partition](gone)) {
		c.host.Log.Warn("a topic has been deleted", "topic", topic)
		c.client.PurgeTopicsFromConsuming(topic)
	}
	c.notify(c.OnLost, gone)
}

// checkStore runs once the pipeline is built, as the sink may bring the store.
func (c *consumer) checkStore() error {
	if c.Name != "" && c.Store == nil && (!c.claimed() || c.ledger.Store == nil) {
		return errors.New("the source has a Name and no Store, so its positions have nowhere to go; set Store, such as resume.Topic")
	}
	return nil
}
