package stream

import "math/bits"

// A deque is a first-in, first-out ring that grows as needed. The zero value is empty.
type deque[T any] struct {
	ring      []T // its length is a power of two
	head, len int
}

func (d *deque[T]) length() int {
	if d == nil {
		return 0
	}
	return d.len
}

func (d *deque[T]) at(i int) *T { return &d.ring[(d.head+i)&(len(d.ring)-1)] }

func (d *deque[T]) push(values ...T) {
	if d.len+len(values) > len(d.ring) {
		ring := make([]T, max(1<<bits.Len(uint(d.len+len(values)-1)), 4))
		copy(ring[copy(ring, d.ring[d.head:]):], d.ring[:d.head])
		d.ring, d.head = ring, 0
	}
	n := copy(d.ring[(d.head+d.len)&(len(d.ring)-1):], values)
	copy(d.ring, values[n:])
	d.len += len(values)
}

func (d *deque[T]) pop() (v T) {
	first := d.at(0)
	v, *first = *first, v
	d.head = (d.head + 1) & (len(d.ring) - 1)
	d.len--
	return v
}
