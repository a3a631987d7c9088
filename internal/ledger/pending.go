package ledger

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/host"
)

// Pending holds a sink's outputs until a commit can take them.
//
// A commit must hold the outputs of exactly the inputs that it marks consumed. Inputs that share an output, as through
// a batch, are therefore committed together or not at all, and so is each input with all of its outputs. An output
// also waits for any earlier one of the same key, so that commits keep each key's order.
type Pending[T any] struct {
	host   *host.Host
	ledger *Ledger
	key    func(T) (key uint64, ordered bool)
	// Streaming is for a writer that sends outputs on as it is given them. Under a backlog a commit then begins early,
	// and goes on taking what is finished, so that reading and writing overlap.
	Streaming bool
	// Forget, if set, is called with each output that has been committed or dropped.
	Forget func(T)

	mu      sync.Mutex
	outputs []output[T]
	load    host.Load
	floor   host.Load             // what the last commit had to leave
	round   chan struct{}         // closed when a commit has taken what it could
	units   map[*ack.Handle]*unit // by join, since the last commit
	closed  bool
	begun   bool // a commit is under way, or has been asked for

	// The committer's own.
	taken, spare []output[T]
	endFlush     func()
}

type output[T any] struct {
	value T
	input input
	unit  *unit // in place of input, if there are several
	size  int32
	state state
	old   bool // an earlier commit left it
}

type input struct {
	epoch  *ack.Epoch
	offset int64
}

// A unit is the inputs behind a join.
type unit struct{ inputs []input }

// NewPending returns an empty Pending. key tells which outputs must keep their order.
func NewPending[T any](h *host.Host, key func(T) (key uint64, ordered bool)) *Pending[T] {
	return &Pending[T]{host: h, ledger: Of(h), key: key, round: make(chan struct{}), units: map[*ack.Handle]*unit{}}
}

// Add takes an output of the given size. Ack its handle afterwards: to a claimed ledger, an ack means that a record's
// outputs are all here. Add blocks, until a commit or the end of ctx, if outputs alone have filled the budget.
func (p *Pending[T]) Add(ctx context.Context, v T, size int, h *ack.Handle) {
	o, whole := output[T]{value: v, size: int32(size)}, h.Whole()
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		return
	}
	if payload, _ := whole.Payload(); payload != nil {
		o.input = inputOf(whole)
	} else {
		o.unit = p.unitOf(whole)
	}
	p.outputs = append(p.outputs, o)
	p.load.Records++
	p.load.Bytes += int64(size)
	full := p.full()
	round, early := p.round, p.Streaming && !p.begun && len(p.outputs) >= p.backlog()
	p.begun = p.begun || early
	p.mu.Unlock()
	if early {
		p.ledger.Hurry()
	}
	if full {
		defer p.host.Wait()()
		p.ledger.Hurry()
		select {
		case <-round:
		case <-ctx.Done():
		}
	}
}

// full reports whether outputs alone have filled the budget.
func (p *Pending[T]) full() bool {
	return p.load.Records-p.floor.Records > p.host.Budget.Records || p.load.Bytes-p.floor.Bytes > p.host.Budget.Bytes
}

func inputOf(source *ack.Handle) input { return input{source.Epoch(), source.Origin().Offset} }

// unitOf lists a join's inputs once for all the parts that it was flattened into.
func (p *Pending[T]) unitOf(join *ack.Handle) *unit {
	u := p.units[join]
	if u == nil {
		u = new(unit)
		seen := map[*ack.Handle]bool{} // a batch of a batch's parts has each input once for each part
		for source := range join.Sources() {
			if !seen[source] {
				seen[source], u.inputs = true, append(u.inputs, inputOf(source))
			}
		}
		p.units[join] = u
	}
	return u
}

// Close makes Add drop its output, and wait no more. Call it once, in place of any further Commit.
func (p *Pending[T]) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	close(p.round)
}

// Commit lowers the books to the inputs whose outputs can all be written, and calls write with those outputs, each key's
// in order. write must take them all before it looks at the books. If it fails they stay pending. Calls must come one at a time.
//
// The books must have been read before the call: every input that they count as done then has its outputs here.
func (p *Pending[T]) Commit(books *Books, write func(iter.Seq[T]) error) error {
	floors := map[*ack.Epoch]ack.Position{}
	for _, a := range books.Accounts {
		floors[a.Epoch] = a.Base
	}
	p.take()
	choose(books, floors, p.taken, p.key)
	var err error
	if slices.ContainsFunc(p.taken, func(o output[T]) bool { return o.state == ready }) || len(books.Changed()) > 0 {
		err = write(func(yield func(T) bool) { p.send(books, floors, yield) })
	}
	p.keep(p.taken, err == nil)
	return err
}

// backlog is how many outputs show that the source is ahead of the commits.
func (p *Pending[T]) backlog() int { return int(max(p.host.Budget.Records/8, 1)) }

// take moves the outputs that have been added to the end of taken.
func (p *Pending[T]) take() {
	p.mu.Lock()
	added := p.outputs
	p.outputs, p.begun = p.spare, true
	clear(p.units)
	p.mu.Unlock()
	p.taken = append(p.taken, added...)
	clear(added)
	p.spare = added[:0]
}

// send yields the outputs that are ready and, when streaming, those that become so. The books are final when it ends.
func (p *Pending[T]) send(books *Books, floors map[*ack.Epoch]ack.Position, yield func(T) bool) {
	more := p.Streaming && len(p.taken) >= p.backlog()
	for first := 0; ; {
		for i := first; i < len(p.taken); i++ {
			if o := &p.taken[i]; o.state == ready {
				if o.state = sent; !yield(o.value) {
					return
				}
			}
		}
		for _, a := range books.Accounts {
			floors[a.Epoch] = a.Done
		}
		if !more || !p.awaitOutputs(books) || !books.Reread() {
			return
		}
		for first < len(p.taken) && p.taken[first].state == sent {
			first++
		}
		p.take()
		choose(books, floors, p.taken[first:], p.key)
	}
}

// awaitOutputs waits for enough outputs to be worth another choice, and reports false if they will not come. Each
// commit empties the way to the broker, so few long ones are faster than many short ones.
func (p *Pending[T]) awaitOutputs(books *Books) bool {
	for {
		reading := books.Reading()
		p.mu.Lock()
		enough, full := len(p.outputs) > p.backlog()/2, p.full()
		p.mu.Unlock()
		if enough || full || !reading {
			return enough
		}
		time.Sleep(time.Millisecond)
	}
}

// keep puts back the outputs that have not been written.
func (p *Pending[T]) keep(outputs []output[T], written bool) {
	var gone, left host.Load
	var kept []output[T]
	overdue := false
	for i := range outputs {
		o := &outputs[i]
		if written && o.state != blocked { // until then, a stale one may be why another is blocked
			gone.Records, gone.Bytes = gone.Records+1, gone.Bytes+int64(o.size)
			if p.Forget != nil {
				p.Forget(o.value)
			}
			continue
		}
		left.Records, left.Bytes = left.Records+1, left.Bytes+int64(o.size)
		overdue = overdue || o.old && o.state == blocked
		o.old, o.state = true, ready
		kept = append(kept, *o)
	}
	clear(outputs)
	p.taken = outputs[:0]
	p.flushWhile(overdue)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.outputs, p.begun = slices.Insert(p.outputs, 0, kept...), len(kept) >= p.backlog()/2 // those are no sign of a backlog
	p.load.Records, p.load.Bytes = p.load.Records-gone.Records, p.load.Bytes-gone.Bytes
	if written {
		p.floor = left // it may be waiting for outputs that are still to be added
		close(p.round)
		p.round = make(chan struct{})
	}
}

// flushWhile flushes the pipeline while outputs wait from one commit to the next: the rest of their unit may be in a
// batch, and batches that each split a fan-out would otherwise chain without end.
func (p *Pending[T]) flushWhile(overdue bool) {
	if overdue && p.endFlush == nil {
		p.endFlush = p.host.Flush()
	} else if !overdue && p.endFlush != nil {
		p.endFlush()
		p.endFlush = nil
	}
}
