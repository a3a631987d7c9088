package source

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafka"
)

// stallInterval is how often partitions are checked for a stall.
const stallInterval = time.Second

// A stallWatch finds a batch whose checksum is right and whose records cannot be decoded. The client reports no error
// for it, and fetches it again and again. A partition that is read and does not move is only a suspect, since back
// pressure, aborted records and errFetchFull look the same. A fetch of its next batch decides.
type stallWatch struct {
	marks atomic.Pointer[map[kafka.Partition]*stallMark] // replaced whole, so that the hook takes no lock
}

// A stallMark is where an epoch of a partition stood at the last look.
type stallMark struct {
	partition *partition
	next      int64
	skimmed   int64       // the batches from next up to here hold nothing to deliver
	read      atomic.Bool // the client has read a batch since
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (w *stallWatch) OnFetchBatchRead(_ kgo.BrokerMetadata, topic string, partition int32, _ kgo.FetchBatchMetrics) {
	if marks := w.marks.Load(); marks != nil {
		if m := (*marks)[kafka.Partition{Topic: topic, Partition: partition}]; m != nil {
			m.read.Store(true)
		}
	}
}

// run checks one suspect at each look, which bounds what a slow pipeline fetches twice.
func (w *stallWatch) run(c *consumer) {
	var marks map[kafka.Partition]*stallMark
	for {
		select {
		case <-time.After(stallInterval):
		case <-c.ctx.Done():
			return
		}
		marks = c.markAgain(marks)
		w.marks.Store(new(marks))
		for _, m := range marks { // in random order, so that each gets its turn
			if m.read.Swap(false) {
				c.checkStall(m)
				break
			}
		}
	}
}

// markAgain keeps the marks of the partitions that have not moved, and gives the others new ones.
func (c *consumer) markAgain(old map[kafka.Partition]*stallMark) map[kafka.Partition]*stallMark {
	c.mu.Lock()
	defer c.mu.Unlock()
	marks := make(map[kafka.Partition]*stallMark, len(c.partitions))
	for id, p := range c.partitions {
		m, next := old[id], max(p.tracker.Next(), p.start, 0)
		if m == nil || m.partition != p || m.next != next {
			m = &stallMark{partition: p, next: next, skimmed: next}
		}
		marks[id] = m
	}
	return marks
}

// checkStall ends the run if the partition stands before a batch that cannot be decoded. Other errors are for the
// client to meet.
func (c *consumer) checkStall(m *stallMark) {
	ctx, cancel := context.WithTimeout(c.ctx, answerLimit)
	defer cancel()
	var err error
	m.skimmed, err = kafka.Skim(ctx, c.client.Client, m.partition.id, m.skimmed, c.isolation)
	if errors.Is(err, kafka.ErrUndecodable) && !m.partition.tracker.Epoch().Ended() {
		c.host.Fail(fmt.Errorf("source: %w; move the position past that batch", err))
	}
}
