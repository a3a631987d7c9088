package resume

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafka"
)

// stallLimit is how long a load waits behind an open transaction. A killed writer's ends within 20 s.
const stallLimit = 30 * time.Second

// A cache holds the latest committed value of each of one consumer's keys. Values are parsed only when asked for.
type cache struct {
	session *topicSession
	prefix  []byte

	reading kafka.Lock
	next    kafka.Offsets

	mu      sync.Mutex
	entries map[string]*entry
}

type entry struct {
	value     []byte
	written   int64
	partition int32
	deleted   bool
}

func newCache(s *topicSession) *cache {
	return &cache{session: s, prefix: []byte(keyPrefix(s.Name)), reading: kafka.NewLock(), next: kafka.Offsets{}, entries: map[string]*entry{}}
}

// catchUp reads to the high watermarks as they are now. The last stable offset would not do: committed positions can
// lie above it, behind another writer's open transaction.
func (c *cache) catchUp(ctx context.Context) error {
	ends, err := c.session.ends(ctx)
	if err != nil {
		return err
	}
	for moved, least := time.Now(), int64(-1); ; {
		left, err := c.advance(ctx, ends)
		if err != nil || left == 0 {
			return err
		}
		if left != least {
			moved, least = time.Now(), left
		} else if time.Since(moved) > stallLimit {
			return fmt.Errorf("the load has timed out: for %v, an open transaction has hidden the last %d offsets", stallLimit, left)
		}
		select {
		case <-time.After(min(5*time.Millisecond+time.Since(moved)/4, 250*time.Millisecond)):
		case <-ctx.Done():
			return fmt.Errorf("an open transaction hides the last %d offsets: %w", left, ctx.Err())
		}
	}
}

// advance reads what it can towards the ends, and returns how far it fell short.
func (c *cache) advance(ctx context.Context, ends kafka.Offsets) (left int64, err error) {
	if err := c.reading.LockWithin(ctx); err != nil {
		return 0, err
	}
	defer c.reading.Unlock()
	c.report(ends)
	var applying sync.WaitGroup // one fetch at a time, while the next is under way
	defer applying.Wait()
	for p, end := range ends {
		c.next[p], err = c.session.scan(ctx, p, c.next[p], end, readCommitted, func(records []*kgo.Record) bool {
			applying.Wait()
			applying.Go(func() { c.apply(records, len(ends) == 1) })
			c.next[p] = records[len(records)-1].Offset + 1
			c.report(ends)
			return true
		})
		if err != nil {
			return 0, err
		}
		left += max(0, end-c.next[p])
	}
	applying.Wait()
	if left == 0 && len(ends) > 1 { // no older value of a deleted key is still to come from another partition
		c.mu.Lock()
		defer c.mu.Unlock()
		maps.DeleteFunc(c.entries, func(_ string, e *entry) bool { return e.deleted })
	}
	return left, nil
}

func (c *cache) report(ends kafka.Offsets) {
	var done, total int64
	for p, end := range ends {
		done, total = done+min(c.next[p], end), total+end
	}
	if c.session.OnProgress != nil {
		c.session.OnProgress(done, total)
	}
}

// apply takes in records. If theirs is the only partition, no older value can follow a tombstone, so none is kept.
func (c *cache) apply(records []*kgo.Record, onlyPartition bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range records {
		if !bytes.HasPrefix(r.Key, c.prefix) || r.Attrs.IsControl() || bytes.HasSuffix(r.Key, []byte(claimSuffix)) {
			continue
		}
		if r.Value == nil && onlyPartition {
			delete(c.entries, string(r.Key))
			continue
		}
		e, written := c.entries[string(r.Key)], r.Timestamp.UnixMilli()
		if e == nil {
			e = new(entry)
			c.entries[string(r.Key)] = e
		} else if e.partition != r.Partition && e.written > written {
			continue // partitions were added, or a tool with another partitioner wrote the key: only time can order them
		}
		e.partition, e.written, e.deleted = r.Partition, written, r.Value == nil
		e.value = append(e.value[:0], r.Value...) // a copy, as the record pins its fetch
	}
}

func (c *cache) get(key string) (value []byte, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil && !e.deleted {
		return bytes.Clone(e.value), true
	}
	return nil, false
}
