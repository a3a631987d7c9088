package source

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafka"
)

// chunkSize is the most records that are tracked and emitted together.
const chunkSize = 256

// The causes of a cancelled context.
var (
	errRevoked = errors.New("source: the partition was revoked")
	errLost    = errors.New("source: the partition was lost")
	errMoved   = errors.New("source: the partition's position was moved")
)

// The reasons to pause a partition. It is fetched only while there is none.
const (
	byUser uint8 = 1 << iota
	byBudget
	atEnd
	halted // its position is out of range, or it is fenced: what the client returns is dropped
	fenced // the store has given it to another
)

// A partition is one epoch of one partition. The consumer's mu guards the fields below account.
type partition struct {
	id      kafka.Partition
	from    ack.Position
	tracker *ack.Tracker
	account account

	committed   ack.Position // Offset is -1 if nothing is stored
	base        ack.Position // where the epoch began, or what it last committed through a sink
	uncommitted []*chunk     // of a rolling transaction
	replaced    []replaced   // by seeks since the last rolling transaction
	leaderEpoch int32        // the latest seen, or -1
	start, end  int64        // of the log, or -1
	topicID     string       // if there is a store
	mirrored    int64        // the offset that the group was last told, plus 1; guarded by group
	pauses      uint8
}

// begin starts an epoch of a partition, which inherits from the one that it replaces. The caller holds mu.
func (c *consumer) begin(id kafka.Partition, from ack.Position) *partition {
	p := &partition{
		id: id, from: from, base: from, tracker: ack.NewTracker(c.host.Epoch, id.Topic, id.Partition, from),
		committed: ack.Position{Offset: -1}, leaderEpoch: -1, start: -1, end: -1,
	}
	if old := c.partitions[id]; old != nil {
		c.refuseIfAtomic([]*partition{old}, errMoved)
		old.tracker.End(errMoved)
		old.releaseUncommitted()
		c.pause(old, ^byUser, false)
		p.committed, p.start, p.end, p.pauses, p.topicID = old.committed, old.start, old.end, old.pauses, old.topicID
		c.seek(p)
	}
	c.partitions[id] = p
	return p
}

// firstOffset returns where the client is to begin. The caller holds mu.
func (p *partition) firstOffset() kgo.Offset {
	next := p.tracker.Next()
	if next < 0 {
		return kgo.NewOffset().AtStart()
	}
	if next != p.from.Offset { // the leader epoch is not of this offset
		return kgo.NewOffset().At(next)
	}
	return kgo.NewOffset().At(next).WithEpoch(p.leaderEpoch)
}

// pause sets or clears reasons to pause. The caller holds mu.
func (c *consumer) pause(p *partition, reasons uint8, on bool) {
	before := p.pauses
	if p.pauses &^= reasons; on {
		p.pauses |= reasons
	}
	if change := (before ^ p.pauses) & byBudget; change != 0 && on {
		c.squeezed.Add(1)
	} else if change != 0 {
		c.squeezed.Add(-1)
	}
	which := map[string][]int32{p.id.Topic: {p.id.Partition}}
	if before == 0 && p.pauses != 0 {
		c.client.PauseFetchPartitions(which)
	} else if before != 0 && p.pauses == 0 {
		c.client.ResumeFetchPartitions(which)
	}
}

// owned returns the current epoch of each partition, by topic and number.
func (c *consumer) owned() []*partition {
	c.mu.Lock()
	all := make([]*partition, 0, len(c.partitions))
	for _, p := range c.partitions {
		all = append(all, p)
	}
	c.mu.Unlock()
	slices.SortFunc(all, func(a, b *partition) int { return comparePartitions(a.id, b.id) })
	return all
}

func comparePartitions(a, b kafka.Partition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

// ids returns the partitions' names, as either type of Partition.
func ids[P Partition | kafka.Partition](partitions []*partition) []P {
	names := make([]P, len(partitions))
	for i, p := range partitions {
		names[i] = P(p.id)
	}
	return names
}

// track issues handles for one partition's fetched records, and appends their chunks. Markers and records that the
// stored position covers are passed over. The caller holds mu.
func (c *consumer) track(p *partition, records []*kgo.Record, l *lease, chunks []*chunk) []*chunk {
	last := records[len(records)-1]
	next, covered, first := last.Offset+1, p.from.End(), len(chunks)
	if next >= covered { // below that, the stored epoch is the one that vouches for the gap map
		p.leaderEpoch = last.LeaderEpoch
	}
	if end := c.ends[p.id]; c.UntilEnd && next >= end {
		n, _ := slices.BinarySearchFunc(records, end, func(r *kgo.Record, end int64) int { return cmp.Compare(r.Offset, end) })
		records, next = records[:n], end
		c.pause(p, atEnd, true)
	}
	most := chunkSize
	if l == nil {
		most = 1
	}
	for len(records) > 0 {
		kept, size, taken := c.sift(p, records[:min(most, len(records))], l)
		if records = records[taken:]; len(kept) > 0 {
			ch := c.budget.charge(&p.account, l, kept, int64(size))
			if ch.untilCommit = c.rolling(); ch.untilCommit {
				p.uncommitted = append(p.uncommitted, ch)
			}
			ch.handles, ch.rank = p.tracker.Track(c.offsets[:len(kept)], ch), len(chunks)-first
			chunks = append(chunks, ch)
		}
	}
	if len(chunks) > first {
		chunks[len(chunks)-1].endsPartition = true
	}
	p.tracker.Advance(next)
	return chunks
}

// sift moves the records that are to be emitted to the front, and puts their offsets in c.offsets. It returns them with
// their size, and how many it has looked at: all, unless their offsets span too much.
func (c *consumer) sift(p *partition, records []*kgo.Record, l *lease) (kept []*kgo.Record, size, taken int) {
	n, covered, limit := 0, p.from.End(), records[0].Offset+min(ack.MaxSpan, math.MaxInt64-records[0].Offset)
	for i, r := range records {
		if r.Offset > limit {
			return records[:n], size, i
		}
		if r.Attrs.IsControl() || r.Offset < covered && p.from.Covers(r.Offset) {
			l.pin(int64(kafka.Footprint(r)) + recordOverhead) // its neighbours keep it alive
			continue
		}
		if n != i {
			records[n] = r
		}
		c.offsets[n], size, n = r.Offset, size+kafka.Footprint(r), n+1
	}
	return records[:n], size, len(records)
}
