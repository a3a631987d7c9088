package ack

// Fork replaces h with n handles, for a value that became n. After the last of them h settles: nacked if any was,
// else released if any was, else acked. With n of 0 it is acked at once. The parts count as started.
//
// Fork reports false, and makes nothing, if h has settled or may no longer start.
func (h *Handle) Fork(n int) (*Block, bool) {
	if h == nil {
		return nil, true
	}
	if n == 0 {
		return nil, h.Ack() == nil
	}
	if !h.Start() || !h.claim(passed) {
		h.Release()
		return nil, false
	}
	fork := &struct {
		Block
		parent [1]*Handle
	}{parent: [1]*Handle{h}}
	fork.fill(h.block.epoch, n, started)
	fork.parents, fork.span, fork.weight = fork.parent[:], h.block.span, h.block.weight
	return &fork.Block, true
}

// Join replaces members with one started handle, whose outcome becomes that of each. It leaves out members that are
// nil or have settled, and returns nil if none remains. Call [Handle.Start] on a member before using its value.
// Join takes over the slice.
func Join(members []*Handle) *Handle {
	parents := members[:0]
	for _, member := range members {
		if member != nil && member.claim(passed) {
			parents = append(parents, member)
		}
	}
	if len(parents) == 0 {
		return nil
	}
	join := &Block{parents: parents}
	join.fill(parents[0].block.epoch, 1, started)
	join.weight = 0
	mixed := false
	for _, parent := range parents {
		join.weight += parent.block.weight
		mixed = mixed || parent.block.span != nil || parent.block.epoch != join.epoch
	}
	if mixed {
		// The work must go on for the members whose epoch outlasts the others'.
		join.epoch, join.span = join.epoch.root(), &span{join: join}
	}
	return join.At(0)
}

// Whole returns the handle that h is a part of through any number of forks: a source's, or a join.
func (h *Handle) Whole() *Handle {
	for h != nil && len(h.block.parents) == 1 {
		h = h.block.parents[0]
	}
	return h
}

// Split undoes the [Join] that made h, so that its members can be settled one by one. It reports false if h has
// settled.
func (h *Handle) Split() bool {
	if h == nil {
		return true
	}
	if b := h.block; b.owner != nil || len(b.handles) > 1 || !h.claim(passed) {
		return false
	}
	h.block.unwatch()
	for _, member := range h.block.parents {
		member.move(passed, unfinished, started)
	}
	return true
}
