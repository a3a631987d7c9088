package source

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

const (
	// patience is how long polling waits for the budget before it pauses a partition or copies records. Not polling is
	// free, whereas a pause drops what was fetched ahead.
	patience = 100 * time.Millisecond
	// recheck is how often a poll ends by itself while a partition may need resuming, or may have reached its end.
	recheck = 20 * time.Millisecond
)

// A poller is the state of the poll loop, which belongs to its goroutine.
type poller struct {
	polled     chan kgo.Fetches
	offsets    [chunkSize]int64
	chunks     []*chunk
	lease      *lease // of a fetch that the last poll took only a part of
	copying    bool
	recordSize int64 // the mean of the last poll
	endState
}

// Read polls, tracks the records while the group cannot rebalance, and only then emits them.
func (c *consumer) Read(ctx context.Context, out *stream.Emitter[*kgo.Record]) error {
	defer c.stopWaitingForOthers()
	c.polled = make(chan kgo.Fetches)
	for {
		most := c.awaitBudget(ctx)
		fetches := c.poll(ctx, most)
		if ctx.Err() != nil {
			c.client.AllowRebalance()
			return nil
		}
		chunks, faults := c.receive(fetches, most)
		c.applySeeks()
		c.client.AllowRebalance()
		for i, ch := range chunks {
			if chunks[i] = nil; ctx.Err() == nil {
				out.EmitAll(ch.records, ch.handles)
			}
		}
		for _, fault := range faults {
			if err := c.handle(ctx, fault); err != nil {
				return err
			}
		}
		if c.UntilEnd && c.atEnd(ctx, len(chunks) == 0) {
			return nil
		}
	}
}

func (c *consumer) poll(reading context.Context, most int) kgo.Fetches {
	if reading.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(reading)
	defer cancel()
	if c.squeezed.Load() > 0 || c.UntilEnd {
		defer time.AfterFunc(recheck, cancel).Stop()
	}
	c.mu.Lock()
	if c.interrupt = cancel; len(c.seeks) > 0 {
		cancel()
	}
	c.sizer.aim(len(c.partitions))
	c.mu.Unlock()
	c.sizer.adjust(c.client.Client, c.behind)
	// While a revoke is under way the client holds a poll up, whatever its context, and a stop must not wait for that.
	c.background.Go(func() {
		select {
		case c.polled <- c.client.PollRecords(ctx, most):
		case <-reading.Done():
			c.client.AllowRebalance()
		}
	})
	select {
	case fetches := <-c.polled:
		return fetches
	case <-reading.Done():
		return nil
	}
}

// behind counts, up to maxSharers, the partitions that are fetched and have records to come.
func (c *consumer) behind() (n int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.partitions {
		if p.pauses == 0 && p.end > max(p.tracker.Next(), p.start) {
			if n++; n == maxSharers {
				break
			}
		}
	}
	return n
}

// A fault is an error that a poll returned, with the epoch that it is about, if any.
type fault struct {
	partition *partition
	kgo.FetchError
}

// receive tracks a poll's records, and returns their chunks with the partitions taking turns.
func (c *consumer) receive(fetches kgo.Fetches, most int) (chunks []*chunk, faults []fault) {
	if c.lease == nil && !c.copying {
		c.lease = c.budget.newLease()
	}
	chunks, polled := c.chunks[:0], 0
	c.mu.Lock()
	defer c.mu.Unlock()
	fetches.EachPartition(func(fp kgo.FetchTopicPartition) {
		polled += len(fp.Records)
		p := c.partitions[kafka.Partition{Topic: fp.Topic, Partition: fp.Partition}]
		if p != nil && (c.seeks[p.id] || p.pauses&halted != 0) {
			return
		}
		if p != nil && len(fp.Records) > 0 {
			if first, next := fp.Records[0].Offset, p.tracker.Next(); first < next { // the client found the log cut, and went back
				fp.Err = &kgo.ErrDataLoss{ConsumedTo: next, ResetTo: first}
			} else {
				chunks = c.track(p, fp.Records, c.lease, chunks)
				p.end = max(p.end, p.tracker.Next(), fp.LastStableOffset)
			}
		}
		if fp.Err != nil {
			faults = append(faults, fault{p, kgo.FetchError{Topic: fp.Topic, Partition: fp.Partition, Err: fp.Err}})
		}
	})
	// A full poll may have left a part of its fetch behind, which keeps this part alive.
	if c.lease != nil && (polled < most || c.copying || c.lease.bytes.Load() > c.sizer.target.Load()) {
		c.lease.release()
		c.lease = nil
	}
	c.chunks = chunks
	if len(chunks) > 0 {
		slices.SortStableFunc(chunks, func(a, b *chunk) int { return cmp.Compare(a.rank, b.rank) })
		chunks[len(chunks)-1].endsPoll = true
		var records, bytes int64
		for _, ch := range chunks {
			records, bytes = records+int64(len(ch.records)), bytes+ch.size
		}
		c.recordSize = bytes / records
	}
	return chunks, faults
}

// applySeeks moves the client. It must run between a poll and AllowRebalance.
func (c *consumer) applySeeks() {
	c.mu.Lock()
	var to map[string]map[int32]kgo.EpochOffset
	for id := range c.seeks {
		if p := c.partitions[id]; p != nil {
			to = kafka.Nest(to, id, kgo.EpochOffset{Epoch: -1, Offset: p.tracker.Next()})
		}
	}
	clear(c.seeks)
	c.mu.Unlock()
	c.client.SetOffsets(to)
}

// seek has the client moved to a partition's next offset. What it returns until then is dropped. The caller holds mu.
func (c *consumer) seek(p *partition) {
	if c.seeks[p.id] = true; c.interrupt != nil {
		c.interrupt()
	}
}
