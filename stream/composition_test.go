package stream_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/weir/weir/stream"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first random composition")
	seeds     = flag.Uint64("seeds", 400, "how many random compositions to try")
)

// A piece is a value that knows which record it was made from, and how.
type piece struct {
	record int
	path   string
}

func (p piece) key() int { return p.record % 4 }

type pieces = stream.Stream[piece]

// A step is an operator beside its model.
type step struct {
	name string
	// order is 2 if it keeps all order, 1 if it keeps that of each key, and else 0.
	order int
	model func(piece) []piece
	apply func(pieces) pieces
}

// A composition is a random pipeline, and what became of its records.
type composition struct {
	*rand.Rand
	touched list[int] // the records for which a call with effects began
	arrived list[piece]
}

// effect returns a call that takes a time that depends only on its value.
func (c *composition) effect() func(context.Context, piece) error {
	salt, pace := c.IntN(100), time.Duration(c.IntN(3))*time.Millisecond
	return func(ctx context.Context, p piece) error {
		c.touched.add(p.record)
		return sleep(ctx, time.Duration((p.record*7+len(p.path)+salt)%5)*pace)
	}
}

func (c *composition) step() step {
	effect := c.effect()
	n, wait := 1+c.IntN(5), time.Duration(1+c.IntN(20))*time.Millisecond
	one := func(p piece) []piece { return []piece{p} }
	mark := func(p piece) []piece { return []piece{{p.record, p.path + "m"}} }
	marking := func(ctx context.Context, p piece) (piece, error) { return mark(p)[0], effect(ctx, p) }
	keep := func(p piece) bool { return (p.record+len(p.path))%(n+1) != 0 }
	kept := func(p piece) []piece { return slices.DeleteFunc(one(p), func(p piece) bool { return !keep(p) }) }
	split := func(p piece) []piece {
		return []piece{{p.record, p.path + "a"}, {p.record, p.path + "bb"}, {p.record, p.path + "c"}}[:(p.record+n)%4]
	}
	splitting := func(ctx context.Context, p piece) ([]piece, error) { return split(p), effect(ctx, p) }
	steps := []step{
		{"Map", 2, mark, func(s pieces) pieces { return stream.Map(s, marking) }},
		{"PureMap", 2, one, func(s pieces) pieces { return stream.MapOrdered(s, n, same[piece], stream.Pure()) }},
		{"Tap", 2, one, func(s pieces) pieces { return stream.Tap(s, effect) }},
		{"Filter", 2, kept, func(s pieces) pieces { return stream.Filter(s, keep) }},
		{"FlatMap", 2, split, func(s pieces) pieces { return stream.FlatMap(s, splitting) }},
		{"MapOrdered", 2, mark, func(s pieces) pieces { return stream.MapOrdered(s, n, marking) }},
		{"MapUnordered", 0, mark, func(s pieces) pieces { return stream.MapUnordered(s, n, marking) }},
		{"MapByKey", 1, mark, func(s pieces) pieces { return stream.MapByKey(s, n, piece.key, marking) }},
		{"Batch", 2, one, func(s pieces) pieces { return stream.Flatten(stream.Batch(s, n, wait)) }},
		{"BatchByKey", 1, one, func(s pieces) pieces { return stream.Flatten(stream.BatchByKey(s, n, wait, piece.key)) }},
		{"BatchByBytes", 2, one, func(s pieces) pieces { return stream.Flatten(stream.BatchByBytes(s, n, wait, piece.key)) }},
		{"Buffer", 2, one, func(s pieces) pieces { return stream.Buffer(s, n) }},
		{"Merge", 2, one, func(s pieces) pieces { return stream.Merge(stream.FromSlice[piece](nil), s) }},
		{"Throttle", 2, one, func(s pieces) pieces { return stream.Throttle(s, rate.NewLimiter(1000, n)) }},
		{"Take", 2, one, func(s pieces) pieces { return stream.Take(s, 1<<30) }},
		{"Transform", 2, one, func(s pieces) pieces { return relay(s, effect) }},
	}
	return steps[c.IntN(len(steps))]
}

// sink returns a sink whose fate for each piece is decided by fate, and the order that it keeps.
func (c *composition) sink(fate func(piece) error) (stream.Sink[piece], int) {
	effect := c.effect()
	work := func(ctx context.Context, p piece) error {
		err := effect(ctx, p)
		if err == nil {
			err = fate(p)
		}
		if err == nil {
			c.arrived.add(p)
		}
		return err
	}
	switch c.IntN(4) {
	case 0:
		return stream.EachByKey(3, piece.key, work), 1
	case 1:
		return stream.Broadcast(stream.Each(effect), stream.Each(work)), 2
	case 2:
		return stream.Route(func(p piece) bool { return p.key() == 0 }, stream.Each(work), stream.EachByKey(2, piece.key, work)), 1
	default:
		return stream.Each(work), 2
	}
}

func TestRandomCompositionsMatchTheModel(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			bubble(t, func(t *testing.T) { tryComposition(t, &composition{Rand: rand.New(rand.NewPCG(seed, 0))}) })
		})
	}
}

const compositionRecords = 40

// compose returns random operators after the source, what they should emit, and the order that they keep.
func (c *composition) compose(t *testing.T, src *topic) (s pieces, want []piece, order int) {
	s = stream.Map(src.stream(), func(_ context.Context, v int) (piece, error) { return piece{record: v}, nil }, stream.Pure())
	for v := range compositionRecords {
		want = append(want, piece{record: v})
	}
	order = 2
	var names []string
	for range 1 + c.IntN(5) {
		step, in := c.step(), want
		s, want, order, names = step.apply(s), nil, min(order, step.order), append(names, step.name)
		for _, p := range in {
			want = append(want, step.model(p)...)
		}
	}
	t.Log(strings.Join(names, ", "))
	return s, want, order
}

func tryComposition(t *testing.T, c *composition) {
	src := newTopic()
	s, want, order := c.compose(t, src)
	ending := []string{"completion", "error", "panic", "drain", "abort", "revoke", "loss"}[c.IntN(7)]
	bad := c.IntN(compositionRecords)
	fails := (ending == "error" || ending == "panic") && len(of(want, bad)) > 0
	sink, sinkOrder := c.sink(func(p piece) error {
		if p.record != bad || !fails {
			return nil
		} else if ending == "panic" {
			panic(errBoom)
		}
		return errBoom
	})
	t.Log(ending)
	j := start(t, stream.To(s, sink))
	for i, run := range slices.Collect(slices.Chunk(span(0, compositionRecords), 1+c.IntN(10))) {
		src.sendOn(int32(i%2), run...)
	}
	time.Sleep(time.Duration(c.IntN(60)) * time.Millisecond)
	interrupt(t, ending, j, src, c.Int32N(2))
	src.end()
	if err := j.wait(); fails {
		require.ErrorIs(t, err, errBoom)
		require.NotContains(t, src.committed(), bad)
	} else if stopped := ending == "drain" || ending == "abort"; !stopped || !errors.Is(err, stream.ErrIncomplete) { // Take is finite
		require.NoError(t, err)
	}
	for _, v := range src.committed() {
		require.Subset(t, c.arrived.all(), of(want, v), "%d is committed and not finished", v)
	}
	if !fails {
		c.requireOutcome(t, ending, want, src.committed(), min(order, sinkOrder))
	}
}

func interrupt(t *testing.T, ending string, j *job, src *topic, partition int32) {
	switch ending {
	case "drain":
		j.cancel()
	case "abort":
		j.Abort()
	case "revoke":
		require.True(t, src.revoke(partition))
		src.reassign(partition)
	case "loss":
		src.tracker(partition).End(errRevoked)
		src.reassign(partition)
	}
}

func (c *composition) requireOutcome(t *testing.T, ending string, want []piece, committed []int, order int) {
	arrived := c.arrived.all()
	require.Subset(t, want, arrived)
	switch ending {
	case "abort":
		return
	case "drain":
		require.Subset(t, committed, c.touched.all(), "started work was not finished")
		want = slices.DeleteFunc(want, func(p piece) bool { return !slices.Contains(committed, p.record) })
	default:
		require.Equal(t, span(0, compositionRecords), committed)
	}
	if ending == "loss" {
		return
	}
	require.ElementsMatch(t, want, arrived)
	if ending == "revoke" || order == 0 {
		return
	}
	if order == 1 {
		for _, all := range [][]piece{want, arrived} {
			slices.SortStableFunc(all, func(a, b piece) int { return a.key() - b.key() })
		}
	}
	require.True(t, slices.Equal(want, arrived), "want %v\ngot  %v", want, arrived)
}

// of returns the pieces that were made from the record.
func of(all []piece, record int) []piece {
	return slices.DeleteFunc(slices.Clone(all), func(p piece) bool { return p.record != record })
}
