package ledger

import (
	"maps"
	"math"

	"github.com/weir/weir/ack"
)

type state uint8

const (
	ready   state = iota
	blocked       // it must wait for a later commit
	sent          // the commit under way has it
	stale         // no commit will take it: the epochs of all its inputs are over
)

// gapSlack is kept free in a gap map, so that moving its offset, which can lengthen it a little, always fits.
const gapSlack = 32

// A choice is the work of deciding what one commit holds. It only ever takes inputs out, so it comes to an end.
type choice struct {
	tallies map[*ack.Epoch]*tally
	last    *tally
	held    map[input]bool  // done, but tied to an output that is blocked
	units   map[*unit]state // those that are not ready, and those that have passed since the last sweep began
	changed bool
}

type tally struct {
	*Account
	floor    ack.Position // what is committed, or sent for this commit
	finished ack.Position // before any narrowing
	ceiling  int64
	holes    []int64
	replaced bool // this commit is its last, and stores no position for it
}

// choose sets each output's state, and lowers each account's Done position to match, but not below its floor.
func choose[T any](books *Books, floors map[*ack.Epoch]ack.Position, outputs []output[T], key func(T) (uint64, bool)) {
	c := choice{tallies: map[*ack.Epoch]*tally{}, held: map[input]bool{}, units: map[*unit]state{}}
	for _, a := range books.Accounts {
		c.tallies[a.Epoch] = &tally{Account: a, floor: floors[a.Epoch], finished: a.Done, ceiling: math.MaxInt64}
	}
	for _, r := range books.Replaced {
		c.tallies[r.Epoch] = &tally{Account: &Account{Epoch: r.Epoch}, finished: r.Done, ceiling: r.Until, replaced: true}
	}
	for i := range outputs {
		if outputs[i].state != sent {
			outputs[i].state = ready
		}
	}
	for c.changed = true; c.changed; {
		c.changed = false
		c.narrow(books.GapLimit)
		c.beginSweep()
		forward(&c, outputs, key)
		c.beginSweep()
		// Units chain in the order of arrival, and it is the last of a chain that is open.
		for i := len(outputs) - 1; i >= 0 && c.changed; i-- {
			judge(&c, &outputs[i], false)
		}
	}
}

// beginSweep has each unit judged anew. If one is blocked after its first part has passed, there is another round.
func (c *choice) beginSweep() {
	maps.DeleteFunc(c.units, func(_ *unit, s state) bool { return s == ready })
}

func forward[T any](c *choice, outputs []output[T], key func(T) (uint64, bool)) {
	waiting := map[uint64]bool{}
	for i := range outputs {
		o := &outputs[i]
		behind := false
		if len(waiting) > 0 && o.state == ready {
			k, ordered := key(o.value)
			behind = ordered && waiting[k]
		}
		if judge(c, o, behind); o.state == blocked {
			if k, ordered := key(o.value); ordered {
				waiting[k] = true
			}
		}
	}
}

// judge sets the state of an output that has been ready so far.
func judge[T any](c *choice, o *output[T], behind bool) {
	if o.state != ready {
		return
	}
	if o.unit == nil {
		o.state = c.verdict([]input{o.input}, behind)
		return
	}
	known, judged := c.units[o.unit]
	if !judged || known == ready && behind {
		known = c.verdict(o.unit.inputs, behind)
		c.units[o.unit] = known
	}
	o.state = known
}

// verdict holds back an output that is behind another or has an input that is not to be committed, and with it all its
// inputs.
func (c *choice) verdict(inputs []input, behind bool) state {
	ok, over := !behind, 0
	for _, in := range inputs {
		t := c.tallyOf(in.epoch)
		if t == nil && in.epoch.Ended() || t != nil && t.replaced { // one that has not ended began after the books were read
			over++
		}
		ok = ok && t != nil && t.Done.Covers(in.offset) && (len(c.held) == 0 || !c.held[in])
	}
	if ok {
		return ready
	}
	if c.hold(inputs, over > 0); over == len(inputs) {
		return stale
	}
	return blocked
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
			if t.Done = narrowed(t.floor, t.finished, t.ceiling, t.holes); t.replaced {
				break
			}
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
