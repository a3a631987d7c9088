package ack

import (
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
)

var (
	// ErrSettled is the result of settling a handle a second time. The first outcome stands.
	ErrSettled = errors.New("ack: already settled")
	// ErrStale is the result of settling a handle whose epoch has ended. The record is left for redelivery.
	ErrStale = errors.New("ack: the record's epoch has ended")
	// ErrReleased is the outcome of a record that was given up unfinished, through no fault of its own.
	ErrReleased = errors.New("ack: released for redelivery")

	errNoReason = errors.New("ack: nacked without a reason")
)

// A Handle settles one value. Its methods are safe from any goroutine. A nil Handle stands for a value that nobody
// tracks: it is always live, and settling it does nothing.
type Handle struct {
	block *Block
	word  atomic.Uint32 // its state and marks
	delta uint32        // in a tracker's block, the offset less the block's first
}

// A Block is a run of handles that were made together. A nil Block holds nil handles.
type Block struct {
	epoch   *Epoch
	handles []Handle
	last    int // the index of the awaited handle, which only the goroutine that counts it may use
	settled atomic.Bool
	outcome atomic.Pointer[error] // nil while all were acked; a nack outranks a release
	owner   owner
	parents []*Handle // of a fork or a join
	span    *span     // set if the parents are of several epochs; epoch is then their root
	weight  int
	only    [1]Handle // spares a block of one an allocation
}

// An owner is whoever issued a block of source handles.
type owner interface {
	origin(*Handle) Origin
	nacked(*Handle)
	finish(outcome error)
}

// At returns the i-th handle.
func (b *Block) At(i int) *Handle {
	if b == nil {
		return nil
	}
	return &b.handles[i]
}

// Outcome reports whether all the handles have settled and, if so, how: nil if all were acked, else a nack's reason,
// else [ErrReleased]. A nil Block never settles.
func (b *Block) Outcome() (settled bool, err error) {
	if b == nil || !b.settled.Load() {
		return false, nil
	}
	if worst := b.outcome.Load(); worst != nil {
		return true, *worst
	}
	return true, nil
}

// An Origin says where a source record came from.
type Origin struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

func (o Origin) String() string {
	return fmt.Sprintf("topic %q partition %d offset %d", o.Topic, o.Partition, o.Offset)
}

// Ack marks the value as done. It returns [ErrSettled] or [ErrStale] if it had no effect.
func (h *Handle) Ack() error { return h.ackOr((*Handle).settle) }

// ackOr is the usual case of an ack. The other cases come as an argument, here and in startOr, because the compiler
// then inlines the method.
func (h *Handle) ackOr(settle func(*Handle, error) error) error {
	if h == nil || h.block.span == nil && h.block.epoch.phase.Load() != ended && h.word.CompareAndSwap(started, acked|counted) {
		return nil
	}
	return settle(h, nil)
}

// Nack marks the value as failed for good. No position passes it, or counts anything above it as done.
// It returns [ErrSettled] or [ErrStale] if it had no effect.
func (h *Handle) Nack(reason error) error {
	if h == nil {
		return nil
	}
	if reason == nil {
		reason = errNoReason
	}
	return h.settle(reason)
}

// Release gives the value up unfinished, so that it is delivered again. It does nothing to a settled handle.
func (h *Handle) Release() {
	if h != nil {
		_ = h.settle(ErrReleased)
	}
}

// Start records that a call with effects is about to begin for the value, and reports whether it may. A closing
// tracker waits for the handles that have started and refuses the others.
func (h *Handle) Start() bool { return h.startOr((*Handle).start) }

func (h *Handle) startOr(start func(*Handle) bool) bool {
	return h == nil || h.word.Load() == waiting && h.block.epoch.phase.Load() == live && h.word.CompareAndSwap(waiting, started) || start(h)
}

func (h *Handle) start() bool {
	// Reading the phase first keeps refusals in order: once Tracker.Close has dropped one record, no later one can
	// start ahead of its sweep.
	return h.block.epoch.phase.Load() == live && h.move(waiting, waiting, started) || h.state() == started && h.live()
}

// Live reports whether work on the value can still count: whether any record behind it is of an epoch that goes on,
// and has not been given up.
func (h *Handle) Live() bool { return h == nil || h.live() }

func (h *Handle) live() bool {
	if h.block.span != nil {
		for _, parent := range h.block.parents {
			if parent.Live() {
				return true
			}
		}
		return false
	}
	return h.block.epoch.phase.Load() != ended && h.state() != unfinished
}

// Epoch returns the epoch of the records behind the value, or nil if they are of several or untracked.
func (h *Handle) Epoch() *Epoch {
	if h == nil || h.block.span != nil {
		return nil
	}
	return h.block.epoch
}

// Weight returns how many source records the value stands for.
func (h *Handle) Weight() int {
	if h == nil {
		return 1
	}
	return h.block.weight
}

// Sources yields the handles that sources issued for the records behind the value. A record appears once for each
// of its parts in a join.
func (h *Handle) Sources() iter.Seq[*Handle] {
	return func(yield func(*Handle) bool) { h.walk(yield) }
}

func (h *Handle) walk(yield func(*Handle) bool) bool {
	if h == nil {
		return true
	}
	if h.block.owner != nil {
		return yield(h)
	}
	for _, parent := range h.block.parents {
		if !parent.walk(yield) {
			return false
		}
	}
	return true
}

// Origin returns where the first record behind the value came from, or the zero Origin for a nil handle.
func (h *Handle) Origin() Origin {
	if h == nil {
		return Origin{}
	}
	if h.block.owner == nil {
		return h.block.parents[0].Origin()
	}
	return h.block.owner.origin(h)
}

func (h *Handle) settle(outcome error) (err error) {
	if h.block.epoch.phase.Load() == ended || h.block.span != nil && !h.Live() {
		outcome, err = ErrReleased, ErrStale
	}
	if !h.claim(finalState(outcome)) {
		if h.block.epoch.phase.Load() != live && h.state() == unfinished {
			return ErrStale
		}
		return ErrSettled
	}
	if outcome != nil && !errors.Is(outcome, ErrReleased) {
		// Sources hear of a nack at once: the other parts of a fork may never settle.
		for source := range h.Sources() {
			source.block.owner.nacked(source)
		}
	}
	h.count(outcome)
	return err
}

func finalState(outcome error) uint32 {
	if outcome == nil {
		return acked
	}
	return unfinished
}

func (b *Block) note(outcome error) {
	if errors.Is(outcome, ErrReleased) {
		b.outcome.CompareAndSwap(nil, &outcome)
	} else {
		b.outcome.Store(&outcome)
	}
}

// finish reports the block's outcome to its owner or its parents.
func (b *Block) finish() {
	b.settled.Store(true)
	var outcome error
	if worst := b.outcome.Load(); worst != nil {
		outcome = *worst
	}
	if b.owner != nil {
		b.owner.finish(outcome)
	}
	b.unwatch()
	for _, parent := range b.parents {
		outcome := outcome
		if parent.block.epoch.phase.Load() == ended {
			outcome = ErrReleased
		}
		parent.move(passed, unfinished, finalState(outcome))
		parent.count(outcome)
	}
}
