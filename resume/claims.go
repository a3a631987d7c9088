package resume

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafka"
)

// claims knows which of a session's claims are still the latest for their keys. Claims are written outside
// transactions and read uncommitted, since the reader's own open transaction would hide them. All are in partition 0,
// so that they have one order even if the topic gains partitions.
type claims struct {
	session *topicSession
	lock    kafka.Lock
	held    map[string]int64 // the offset of our claim, by its key
	next    int64            // where to read on; negative before our first claim
}

func newClaims(s *topicSession) *claims {
	return &claims{session: s, lock: kafka.NewLock(), held: map[string]int64{}, next: -1}
}

func (c *claims) wholeKey() string     { return keyPrefix(c.session.Name) + claimSuffix }
func (c *claims) keyOf(key Key) string { return recordKey(c.session.Name, key) + claimSuffix }

// take claims the keys, or with none the consumer as a whole.
func (c *claims) take(ctx context.Context, keys []Key) error {
	s := c.session
	if !s.Shared && len(keys) > 0 { // an instance that has been replaced must not fence its successor's keys
		if err := c.verify(ctx, nil); err != nil {
			return err
		}
	}
	records := []*kgo.Record{}
	for _, key := range keys {
		records = append(records, newRecord(s.topic, c.keyOf(key), claimValue{formatVersion, s.owner}))
	}
	if len(keys) == 0 {
		records = append(records, newRecord(s.topic, c.wholeKey(), claimValue{formatVersion, s.owner}))
	}
	if err := c.lock.LockWithin(ctx); err != nil {
		return err
	}
	defer c.lock.Unlock()
	if err := kafka.ProduceAll(ctx, s.client.Client, slices.Values(records)); err != nil {
		return fmt.Errorf("writing a claim: %w", err)
	}
	for _, r := range records {
		c.held[string(r.Key)] = r.Offset
	}
	if c.next < 0 {
		c.next = records[0].Offset
	}
	return nil
}

// verify reads to the end of the log, and returns a *FencedError unless the keys, and the consumer, are still ours.
func (c *claims) verify(ctx context.Context, keys []Key) error {
	if err := c.lock.LockWithin(ctx); err != nil {
		return err
	}
	defer c.lock.Unlock()
	if err := c.catchUp(ctx); err != nil {
		return fmt.Errorf("reading claims: %w", err)
	}
	fenced := &FencedError{Consumer: c.session.Name}
	if _, ours := c.held[c.wholeKey()]; !ours && !c.session.Shared {
		return fenced
	}
	for _, key := range keys {
		if _, ours := c.held[c.keyOf(key)]; !ours {
			fenced.Keys = append(fenced.Keys, key)
		}
	}
	if len(fenced.Keys) > 0 {
		return fenced
	}
	return nil
}

func (c *claims) catchUp(ctx context.Context) error {
	if c.next < 0 {
		return nil
	}
	ends, err := c.session.ends(ctx)
	if err != nil {
		return err
	}
	p := kafka.Partition{Topic: c.session.topic}
	c.next, err = c.session.scan(ctx, p, c.next, ends[p], readUncommitted, c.apply)
	if err == nil && c.next < ends[p] {
		return fmt.Errorf("%v could not be read to its end", p)
	}
	return err
}

func (c *claims) apply(records []*kgo.Record) bool {
	for _, r := range records {
		if ours, ok := c.held[string(r.Key)]; ok && r.Offset > ours && r.Value != nil {
			delete(c.held, string(r.Key))
		}
	}
	return true
}
