package ledger

import (
	"math"

	"github.com/weir/weir/ack"
)

type state uint8

const (
	ready   state = iota
	blocked       // it must wait for a later commit
	stale         // all its inputs have gone to another owner
)

// gapSlack is kept free in a gap map, so that moving its offset, which can lengthen it a little, always fits.
const gapSlack = 32

// A choice is the work of deciding what one commit holds. It only ever takes inputs out, so it comes to an end.
type choice struct {
	tallies map[*ack.Epoch]*tally
	last    *tally
	held    map[input]bool // done, but tied to an output that is blocked
	units   map[*unit]bool // those that are blocked
	changed bool
}

type tally struct {
	*Account
	finished ack.Position // before any narrowing
	ceiling  int64
	holes    []int64
}

// choose sets each output's state, and lowers each account's Done position to match.
func choose[T any](books *Books, outputs []output[T], key func(T) (uint64, bool)) {
	c := choice{tallies: map[*ack.Epoch]*tally{}, held: map[input]bool{}, units: map[*unit]bool{}}
	for _, a := range books.Accounts {
		c.tallies[a.Epoch] = &tally{Account: a, finished: a.Done, ceiling: math.MaxInt64}
	}
	for i := range outputs {
		outputs[i].state = ready
	}
	for c.changed = true; c.changed; {
		c.changed = false
		c.narrow(books.GapLimit)
		forward(&c, outputs, key)
		// Units chain in the order of arrival, and it is the last of a chain that is open.
		for i := len(outputs) - 1; i >= 0 && c.changed; i-- {
			judge(&c, &outputs[i], false)
		}
	}
}

func forward[T any](c *choice, outputs []output[T], key func(T) (uint64, bool)) {
	waiting := map[uint64]bool{}
	var lastReady *unit
	for i := range outputs {
		o := &outputs[i]
		behind := false
		if len(waiting) > 0 && o.state == ready {
			k, ordered := key(o.value)
			behind = ordered && waiting[k]
		}
		// If a unit is blocked after its first part has passed, there is another round.
		if behind || o.unit == nil || o.unit != lastReady {
			judge(c, o, behind)
		}
		if o.state == ready {
			lastReady = o.unit
		} else if lastReady = nil; o.state == blocked {
			if k, ordered := key(o.value); ordered {
				waiting[k] = true
			}
		}
	}
}

// judge blocks an output that is behind another or has an input that is not to be committed, and with it all its inputs.
func judge[T any](c *choice, o *output[T], behind bool) {
	if o.state != ready {
		return
	}
	inputs := []input{o.input}
	if o.unit != nil {
		if inputs = o.unit.inputs; c.units[o.unit] {
			o.state = blocked
			return
		}
	}
	ok, gone := !behind, 0
	for _, in := range inputs {
		t := c.tallyOf(in.epoch)
		if t == nil && in.epoch.Ended() { // one that has not ended began after the books were read
			gone++
		}
		ok = ok && t != nil && t.Done.Covers(in.offset) && (len(c.held) == 0 || !c.held[in])
	}
	switch {
	case gone == len(inputs):
		o.state = stale
	case !ok:
		o.state = blocked
		c.hold(inputs, gone > 0)
		if o.unit != nil {
			c.units[o.unit] = true
		}
	}
}

func (c *choice) tallyOf(epoch *ack.Epoch) *tally {
	if c.last == nil || c.last.Epoch != epoch {
		c.last = c.tallies[epoch]
	}
	return c.last
}

func (c *choice) hold(inputs []input, spoiled bool) {
	for _, in := range inputs {
		t := c.tallyOf(in.epoch)
		if t == nil {
			continue
		}
		t.Spoiled = t.Spoiled || spoiled
		if t.Done.Covers(in.offset) && !c.held[in] {
			c.held[in], t.holes, c.changed = true, append(t.holes, in.offset), true
		}
	}
}

// narrow sets each Done position to what is finished and not held, as far up as its gap map fits. A map that was cut
// would repeat outputs, so what is committed already always stays in it.
func (c *choice) narrow(limit int) {
	for _, t := range c.tallies {
		for {
			t.Done = narrowed(t.Base, t.finished, t.ceiling, t.holes)
			room := limit
			if t.ceiling > t.Done.Offset {
				room -= gapSlack
			}
			if _, whole := t.Done.GapMap(room); whole || t.ceiling == 0 {
				break
			}
			if reach := min(t.ceiling, t.finished.End()) - t.Done.Offset; t.ceiling > t.Done.Offset {
				t.ceiling = t.Done.Offset + max(reach, 0)*3/4
			} else {
				t.ceiling = 0 // not even the offset may move: the limit has shrunk below what is stored
			}
		}
	}
}
