package ack

// The states of a handle. It is open below passed, and final above.
const (
	waiting uint32 = iota
	started
	passed // forked or joined: the derived handles decide
	acked
	unfinished // nacked or released

	stateMask = 7
	// counted marks a final state whose outcome the block has.
	counted = 8
	// awaited marks the last handle of a block that is not counted. Only that one looks whether the block is finished,
	// so the others settle with one compare-and-swap, and share no counter.
	awaited = 16
)

// fill makes n handles in the given state.
func (b *Block) fill(epoch *Epoch, n int, state uint32) {
	handles := b.only[:]
	if n > 1 {
		handles = make([]Handle, n)
	}
	for i := range handles {
		if handles[i].block = b; state != waiting {
			handles[i].word.Store(state)
		}
	}
	handles[n-1].word.Store(state | awaited)
	b.epoch, b.weight, b.handles, b.last = epoch, 1, handles, n-1
}

func (h *Handle) state() uint32 { return h.word.Load() & stateMask }

// move gives the handle a new state, if its state is from lowest to highest.
func (h *Handle) move(lowest, highest, to uint32) bool {
	for {
		word := h.word.Load()
		if state := word & stateMask; state < lowest || state > highest {
			return false
		}
		if h.word.CompareAndSwap(word, word&^stateMask|to) {
			return true
		}
	}
}

// claim moves an open handle to the given state.
func (h *Handle) claim(to uint32) bool { return h.move(waiting, started, to) }

// count takes the outcome of a handle whose state is final, and finishes the block if it was the last.
func (h *Handle) count(outcome error) {
	b := h.block
	if outcome != nil {
		b.note(outcome)
	}
	if h.word.Or(counted)&awaited == 0 {
		return
	}
	for b.last--; b.last >= 0; b.last-- {
		if word := &b.handles[b.last].word; word.Load()&counted == 0 && word.Or(awaited)&counted == 0 {
			return
		}
	}
	b.finish()
}

// uncounted returns how many handles the block still waits for.
func (b *Block) uncounted() (n int) {
	for i := range b.handles {
		if b.handles[i].word.Load()&counted == 0 {
			n++
		}
	}
	return n
}
