package source

import (
	"bytes"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
)

const (
	// recordOverhead is about what a record costs beyond its bytes: franz-go's struct and our handle.
	recordOverhead = 200
	// copyOverhead is what a copied record costs on top of that, as a run of its own.
	copyOverhead = 400
)

// A budget counts one source's records in flight, and the memory that they keep alive.
//
// A record aliases its fetch, so a fetch is counted whole until its last record settles. That is free while records
// flow, but a few stragglers could pin the whole budget. So once half of it stays pinned, new records are copied, and
// each then keeps only itself alive.
type budget struct {
	limit   host.Load
	records atomic.Int64
	pinned  atomic.Int64
	copied  atomic.Int64
	freed   chan struct{}
}

// An account is one partition's part of a budget.
type account struct {
	records, bytes atomic.Int64
}

// A lease is a fetch's charge, which its chunks share.
type lease struct {
	budget *budget
	bytes  atomic.Int64
	users  atomic.Int64
}

func (b *budget) free() host.Load {
	return host.Load{Records: b.limit.Records - b.records.Load(), Bytes: b.limit.Bytes - b.pinned.Load() - b.copied.Load()}
}

// exceeds reports whether the account holds the given fraction of what is free, or more. A partition that may grow only
// while it holds less than what is free leaves room for the others, however many are stuck.
func (a *account) exceeds(free host.Load, divisor int64) bool {
	records := a.records.Load()
	return records > 0 && (records*divisor >= free.Records || a.bytes.Load()*divisor >= free.Bytes)
}

// newLease returns a lease with one user.
func (b *budget) newLease() *lease {
	l := &lease{budget: b}
	l.users.Store(1)
	return l
}

// pin counts bytes that stay alive as long as the fetch does. A nil lease pins nothing.
func (l *lease) pin(bytes int64) {
	if l != nil {
		l.bytes.Add(bytes)
		l.budget.pinned.Add(bytes)
	}
}

func (l *lease) release() {
	if l.users.Add(-1) == 0 {
		l.budget.pinned.Add(-l.bytes.Load())
	}
}

// A chunk is a run of one partition's records, and the payload of their handles.
type chunk struct {
	records                 []*kgo.Record
	handles                 *ack.Block
	rank                    int // among its partition's chunks of one poll
	endsPartition, endsPoll bool
	untilCommit             bool // it is in flight until it is committed, whatever its tracker says

	budget      *budget
	account     *account
	lease       *lease // nil if the records are copies
	size        int64  // in memory
	left, bytes int64  // not yet released
}

// charge makes a chunk of the records, which hold the given bytes. Without a lease it must be one record, and is copied.
func (b *budget) charge(a *account, l *lease, records []*kgo.Record, size int64) *chunk {
	c := &chunk{records: records, budget: b, account: a, lease: l, left: int64(len(records))}
	c.bytes = size + c.left*recordOverhead
	if l == nil {
		c.records = []*kgo.Record{clone(records[0])}
		c.bytes += copyOverhead
		b.copied.Add(c.bytes)
	} else {
		l.users.Add(1)
		l.pin(c.bytes)
	}
	c.size = c.bytes
	b.records.Add(c.left)
	a.records.Add(c.left)
	a.bytes.Add(c.bytes)
	return c
}

// Release implements ack.Payload.
func (c *chunk) Release(n int) {
	if !c.untilCommit {
		c.free(n)
	}
}

func (c *chunk) free(n int) {
	if n <= 0 {
		return
	}
	share := c.bytes * int64(n) / c.left
	c.left, c.bytes = c.left-int64(n), c.bytes-share
	c.account.records.Add(-int64(n))
	c.account.bytes.Add(-share)
	c.budget.records.Add(-int64(n))
	if c.lease == nil {
		c.budget.copied.Add(-share)
	} else if c.left == 0 {
		c.lease.release()
	}
	signal(c.budget.freed)
}

// Record implements kafka.Holder.
func (c *chunk) Record(i int) *kgo.Record { return c.records[i] }

// Withheld implements host.Withheld.
func (*chunk) Withheld() {}

var _ interface {
	kafka.Holder
	host.Withheld
} = (*chunk)(nil)

func clone(r *kgo.Record) *kgo.Record {
	c := *r
	c.Key, c.Value, c.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i, h := range c.Headers {
		c.Headers[i] = kgo.RecordHeader{Key: strings.Clone(h.Key), Value: bytes.Clone(h.Value)}
	}
	return &c
}
