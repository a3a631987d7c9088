package ack

import (
	"slices"
	"sort"
)

// A Position is how far a partition has been processed.
type Position struct {
	// Offset is the next to read: everything below it is done. It is negative while nothing is known.
	Offset int64
	// Done lists what is done above Offset, in ascending order. No range touches Offset or another range.
	Done []Range
}

// A Range is the offsets from From up to, but not including, To.
type Range struct{ From, To int64 }

// Covers reports whether the offset is done.
func (p Position) Covers(offset int64) bool {
	if offset < p.Offset {
		return true
	}
	i := sort.Search(len(p.Done), func(i int) bool { return p.Done[i].To > offset })
	return i < len(p.Done) && p.Done[i].From <= offset
}

// End returns the offset after the highest one that is done.
func (p Position) End() int64 {
	if len(p.Done) == 0 {
		return p.Offset
	}
	return p.Done[len(p.Done)-1].To
}

// Equal reports whether both positions cover the same offsets.
func (p Position) Equal(q Position) bool { return p.Offset == q.Offset && slices.Equal(p.Done, q.Done) }

// add marks a range as done. Ranges must come in ascending order of from; they may overlap.
func (p *Position) add(from, to int64) {
	switch end := p.End(); {
	case to <= max(from, end):
	case from > end:
		p.Done = append(p.Done, Range{from, to})
	case len(p.Done) == 0:
		p.Offset = to
	default:
		p.Done[len(p.Done)-1].To = to
	}
}
