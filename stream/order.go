package stream

// A slot is what became of a job.
type slot[U any] struct {
	item[U]
	state outcome
}

type outcome uint8

const (
	undecided outcome = iota // it is in a call or a backoff
	succeeded
	gone     // it has been dealt with, and has no result
	goneLast // like gone, but left for redelivery by a halted stage
)

// An order puts the results of an ordered pool back in the order of their values.
type order[U any] struct {
	first  uint64         // the place of the first unfinished value
	placed int            // the values from there on
	slots  deque[slot[U]] // theirs, as far as any has finished early
}

// place returns the place of the next value.
func (o *order[U]) place() uint64 {
	o.placed++
	return o.first + uint64(o.placed-1)
}

// isNext reports whether a result can go on at once, and if so counts it as gone.
func (o *order[U]) isNext(place uint64) bool {
	if place != o.first || o.slots.len > 0 {
		return false
	}
	o.first, o.placed = o.first+1, o.placed-1
	return true
}

// insert takes a result that is not next, and passes on those that nothing is ahead of any more.
func (o *order[U]) insert(place uint64, result slot[U], pass func(*slot[U])) {
	i := int(place - o.first)
	for o.slots.len <= i {
		o.slots.push(slot[U]{})
	}
	*o.slots.at(i) = result
	for o.slots.len > 0 && o.slots.at(0).state != undecided {
		pass(o.slots.at(0))
		o.slots.pop()
		o.first, o.placed = o.first+1, o.placed-1
	}
}
