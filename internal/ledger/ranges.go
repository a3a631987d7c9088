package ledger

import (
	"cmp"
	"slices"

	"github.com/weir/weir/ack"
)

func ranges(p ack.Position) []ack.Range {
	return append([]ack.Range{{From: 0, To: p.Offset}}, p.Done...)
}

// position returns the position that covers the ranges, which may be empty, overlap and be in any order.
func position(rs []ack.Range) (p ack.Position) {
	slices.SortFunc(rs, func(a, b ack.Range) int { return cmp.Compare(a.From, b.From) })
	for _, r := range rs {
		switch end := p.End(); {
		case r.To <= max(r.From, end):
		case r.From > end:
			p.Done = append(p.Done, r)
		case len(p.Done) == 0:
			p.Offset = r.To
		default:
			p.Done[len(p.Done)-1].To = r.To
		}
	}
	return p
}

// narrowed returns all that base covers, and what done covers below the ceiling but for the holes.
func narrowed(base, done ack.Position, ceiling int64, holes []int64) ack.Position {
	if done.Offset < 0 {
		return base
	}
	slices.Sort(holes)
	kept := ranges(base)
	for _, r := range ranges(done) {
		r.To = min(r.To, ceiling)
		for ; len(holes) > 0 && holes[0] < r.To; holes = holes[1:] {
			kept = append(kept, ack.Range{From: r.From, To: holes[0]})
			r.From = max(r.From, holes[0]+1)
		}
		kept = append(kept, r)
	}
	return position(kept)
}
