package source

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafka"
)

var (
	// ErrNotRunning is the result of using a [Control] whose source is not open.
	ErrNotRunning = errors.New("source: not running")
	// ErrNotAssigned marks the error for a partition that this member does not own.
	ErrNotAssigned = errors.New("source: not assigned to this member")
)

// A Control steers one running source. The zero value is ready to be put in a [Config]. Its methods are safe from any
// goroutine, stage or partition callback.
type Control struct {
	consumer atomic.Pointer[consumer]
}

func (c *Control) attach(to *consumer) bool { return c == nil || c.consumer.CompareAndSwap(nil, to) }

func (c *Control) detach() {
	if c != nil {
		c.consumer.Store(nil)
	}
}

// Commit stores what has been acked so far, and waits for the answer. A call's own record is acked only after the call
// returns; to include it, take it as a stream.Message and ack it first.
func (c *Control) Commit(ctx context.Context) error {
	source := c.consumer.Load()
	if source == nil {
		return ErrNotRunning
	}
	if source.host.Atomic && !source.host.Complete() {
		return errors.New("source: the run is one unit of work, and can commit only once it is complete")
	}
	return source.commit(ctx)
}

// Pause stops fetching a partition until Resume, or until it is revoked. Records that were polled before still flow.
// Back pressure neither ends this pause nor is ended by Resume.
func (c *Control) Pause(id Partition) error {
	return c.with(id, func(source *consumer, p *partition) error { source.pause(p, byUser, true); return nil })
}

// Resume undoes Pause.
func (c *Control) Resume(id Partition) error {
	return c.with(id, func(source *consumer, p *partition) error { source.pause(p, byUser, false); return nil })
}

// Seek makes offset the next to be read, and the next to be committed. It ends the partition's epoch: the records in
// flight are cancelled, the caller's own too, and their acks change nothing. An offset that is not in the log is lost
// data. Seek does not wait.
func (c *Control) Seek(id Partition, offset int64) error {
	return c.with(id, func(source *consumer, p *partition) error {
		if offset < 0 {
			return fmt.Errorf("source: the offset to seek is %d; it must be 0 or more", offset)
		}
		if source.finished.Load() || p.tracker.Epoch().Ended() {
			return fmt.Errorf("source: too late to seek %v: it is no longer read", p.id)
		}
		moved := source.begin(p.id, ack.Position{Offset: offset})
		moved.replaced = source.replace(p, offset)
		return nil
	})
}

func (c *Control) with(id Partition, fn func(*consumer, *partition) error) error {
	source := c.consumer.Load()
	if source == nil {
		return ErrNotRunning
	}
	source.mu.Lock()
	defer source.mu.Unlock()
	p := source.partitions[kafka.Partition(id)]
	if p == nil {
		return fmt.Errorf("%w: %v", ErrNotAssigned, kafka.Partition(id))
	}
	return fn(source, p)
}
