package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/ledger"
)

type payload struct{}

func (payload) Release(int) {}

// An output is what the model knows of a value that reached the sink.
type output struct {
	key    uint64
	inputs []ack.Origin
	serial int
}

// A world is a source, a sink and a store, with the pipeline between them left to the test.
type world struct {
	*testing.T
	host     *host.Host
	pending  *ledger.Pending[*output]
	trackers []*ack.Tracker
	stored   []ack.Position
	gapLimit int
	added    []*output
	written  map[*output]bool
	// meanwhile, if set, is what the pipeline does while each output is written.
	meanwhile func()
	ctx       context.Context // of Add
}

func newWorld(t *testing.T, partitions, gapLimit int) *world {
	h := host.New(context.Background())
	h.Budget = host.Load{Records: 1 << 20, Bytes: 1 << 30}
	w := &world{T: t, host: h, ctx: context.Background(), gapLimit: gapLimit, stored: make([]ack.Position, partitions), written: map[*output]bool{}}
	w.pending = ledger.NewPending(h, func(o *output) (uint64, bool) { return o.key, o.key != 0 })
	for p := range partitions {
		w.trackers = append(w.trackers, ack.NewTracker(h.Epoch, "t", int32(p), ack.Position{}))
	}
	return w
}

func (w *world) receive(partition int) *ack.Handle {
	t := w.trackers[partition]
	return t.Track([]int64{t.Next()}, payload{}).At(0)
}

func (w *world) sink(h *ack.Handle, key uint64) *output {
	o := &output{key: key, serial: len(w.added)}
	for source := range h.Sources() {
		o.inputs = append(o.inputs, source.Origin())
	}
	w.added = append(w.added, o)
	w.pending.Add(w.ctx, o, 1, h)
	_ = h.Ack()
	return o
}

func (w *world) books() *ledger.Books {
	books := &ledger.Books{GapLimit: w.gapLimit}
	for p, t := range w.trackers {
		if t != nil {
			books.Accounts = append(books.Accounts, &ledger.Account{Epoch: t.Epoch(), Base: w.stored[p], Stored: w.stored[p], Done: t.Position()})
			books.Accounts[len(books.Accounts)-1].ID.Partition = int32(p)
		}
	}
	return books
}

func (w *world) commit(books *ledger.Books, result error) (written []*output) {
	err := w.pending.Commit(books, func(outputs iter.Seq[*output]) error {
		var sent []*output
		for o := range outputs {
			if sent = append(sent, o); w.meanwhile != nil {
				w.meanwhile()
			}
		}
		if result == nil {
			written = sent
			for _, a := range books.Accounts {
				w.stored[a.ID.Partition] = a.Done
			}
		}
		return result
	})
	if err != nil {
		require.ErrorIs(w, err, result)
	}
	for _, o := range written {
		require.False(w, w.written[o], "an output was written twice")
		w.written[o] = true
	}
	return written
}

// check holds the store to the guarantee: it has the outputs of exactly the inputs that it marks consumed.
func (w *world) check(before []ack.Position) {
	unwritten := map[uint64]bool{}
	for _, o := range w.added {
		for _, in := range o.inputs {
			if w.stored[in.Partition].Covers(in.Offset) != w.written[o] {
				w.Fatalf("output %d of %v: written is %v at %+v", o.serial, in, w.written[o], w.stored[in.Partition])
			}
		}
		if o.key != 0 && w.written[o] && unwritten[o.key] {
			w.Fatalf("output %d passed an earlier one of its key", o.serial)
		}
		unwritten[o.key] = unwritten[o.key] || !w.written[o]
	}
	for p, now := range w.stored {
		_, whole := now.GapMap(w.gapLimit)
		require.True(w, whole, "the gap map must fit")
		finished := w.trackers[p].Position()
		for offset := range max(now.End(), before[p].End()) {
			if before[p].Covers(offset) && !now.Covers(offset) || now.Covers(offset) && !finished.Covers(offset) {
				w.Fatalf("offset %d of partition %d was forgotten, or is not finished", offset, p)
			}
		}
	}
}

func TestEveryCommitHoldsTheOutputsOfExactlyItsInputs(t *testing.T) {
	rereads := 0
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { rereads += runRandomly(t, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
	require.NotZero(t, rereads)
}

// A pipeline has the handles between the source and the sink.
type pipeline struct {
	*world
	random *rand.Rand
	open   []*ack.Handle
}

func (p *pipeline) take() *ack.Handle {
	i := len(p.open) - 1 - p.random.IntN(min(len(p.open), 1+p.random.IntN(40)))
	h := p.open[i]
	p.open = slices.Delete(p.open, i, i+1)
	return h
}

func (p *pipeline) step() {
	switch step := p.random.IntN(90); {
	case step < 35 || len(p.open) < 3:
		p.open = append(p.open, p.receive(p.random.IntN(len(p.trackers))))
	case step < 40:
		parts, _ := p.take().Fork(2)
		p.open = append(p.open, parts.At(0), parts.At(1))
	case step < 44:
		join := ack.Join([]*ack.Handle{p.take(), p.take()})
		p.open = append(p.open, join)
	case step < 50:
		require.NoError(p, p.take().Ack())
	default:
		p.sink(p.take(), uint64(p.random.IntN(30)))
	}
}

func runRandomly(t *testing.T, random *rand.Rand) (rereads int) {
	w := newWorld(t, 1+random.IntN(3), []int{56, 70, 4096}[random.IntN(3)])
	p := &pipeline{world: w, random: random}
	if w.pending.Streaming = random.IntN(2) == 0; w.pending.Streaming {
		var cancel context.CancelFunc
		w.ctx, cancel = context.WithCancel(w.ctx)
		cancel() // nobody else would commit
		w.meanwhile, w.host.Budget.Records, ledger.Of(w.host).Hurry = p.step, 16, func() {}
	}
	for range 50 {
		books := w.books()
		books.Reading = func() bool { return false }
		books.Reread = func() bool {
			for i, a := range books.Accounts {
				a.Done = w.trackers[i].Position()
			}
			p.step()
			rereads++
			return true
		}
		for range random.IntN(20) { // the pipeline does not wait for the books to be used
			p.step()
		}
		before := slices.Clone(w.stored)
		if random.IntN(5) == 0 {
			w.commit(books, errors.New("aborted"))
		} else {
			w.commit(books, nil)
		}
		w.check(before)
	}
	for len(p.open) > 0 {
		w.sink(p.take(), 1)
	}
	w.meanwhile, w.pending.Streaming = nil, false
	w.commit(w.books(), nil)
	require.Len(t, w.written, len(w.added), "once all is finished, one commit takes it all")
	for i, tracker := range w.trackers {
		require.Equal(t, ack.Position{Offset: tracker.Next()}, w.stored[i])
	}
	return rereads
}

func TestASlowRecordHoldsBackOnlyItsUnitAndItsKey(t *testing.T) {
	w := newWorld(t, 1, 4096)
	slow, _ := w.receive(0).Fork(2)
	first := w.sink(slow.At(0), 7)
	sameKey, otherKey := w.sink(w.receive(0), 7), w.sink(w.receive(0), 8)

	require.Equal(t, []*output{otherKey}, w.commit(w.books(), nil))
	require.Equal(t, ack.Position{Offset: 0, Done: []ack.Range{{From: 2, To: 3}}}, w.stored[0])
	require.False(t, w.host.MustEmit(0))
	require.Empty(t, w.commit(w.books(), nil))
	require.True(t, w.host.MustEmit(0), "a unit that stays open flushes the pipeline")

	second := w.sink(slow.At(1), 9)
	require.Equal(t, []*output{first, sameKey, second}, w.commit(w.books(), nil))
	require.False(t, w.host.MustEmit(0))
}

func TestAnOutputThatSpansALostPartitionSpoilsTheKeptOne(t *testing.T) {
	w := newWorld(t, 2, 4096)
	w.sink(w.receive(1), 1)
	mixed := ack.Join([]*ack.Handle{w.receive(0), w.receive(1)})
	w.trackers[1].End(errors.New("lost"))
	w.trackers[1] = nil
	w.sink(mixed, 2)

	books := w.books()
	require.Empty(t, w.commit(books, nil))
	require.True(t, books.Accounts[0].Spoiled)
	require.Zero(t, w.stored[0].End())

	w.trackers[0].End(errors.New("rewound"))
	w.trackers[0] = ack.NewTracker(w.host.Epoch, "t", 0, w.stored[0])
	again := w.sink(w.receive(0), 2)
	require.Equal(t, []*output{again}, w.commit(w.books(), nil))
}

func TestAnEpochThatBeganAfterTheBooksWereReadWaits(t *testing.T) {
	w := newWorld(t, 2, 4096)
	late := w.trackers[1]
	w.trackers[1] = nil
	books := w.books()
	w.trackers[1] = late
	o := w.sink(w.receive(1), 1)
	require.Empty(t, w.commit(books, nil))
	require.Equal(t, []*output{o}, w.commit(w.books(), nil))
}

func TestAddWaitsForACommitOnceOutputsFillTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, hurried, added := newWorld(t, 1, 4096), false, false
		w.host.Budget.Records = 2
		ledger.Of(w.host).Hurry = func() { hurried = true }
		w.sink(w.receive(0), 1)
		w.sink(w.receive(0), 1)
		go func() { w.sink(w.receive(0), 1); added = true }()
		synctest.Wait()
		require.True(t, hurried)
		require.False(t, added)
		require.Len(t, w.commit(w.books(), nil), 2)
		synctest.Wait()
		require.True(t, added)
	})
}
