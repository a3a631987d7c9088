package stream_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
)

// victim is the value to which something happens.
const victim = 5

// A trial takes one entry of the catalogue to one ending.
type trial struct {
	entry
	*job
	t        *testing.T
	src      *topic
	called   list[int]
	finished list[int]
	failures list[*stream.Failure]
	// fate stands in for the victim's work until spared is set.
	fate       func(context.Context) error
	spared     atomic.Bool
	peekPanics bool
}

func (x *trial) work(ctx context.Context, v int) error {
	x.called.add(v)
	if v == victim && x.fate != nil && !x.spared.Load() {
		if err := x.fate(ctx); err != nil || ctx.Err() != nil {
			return err
		}
	}
	x.finished.add(v)
	return nil
}

func (x *trial) peek(v int) int {
	if v == victim && x.peekPanics {
		panic(errBoom)
	}
	return v
}

// begin starts the pipeline and sends the values in three bursts, of which the victim ends the second.
func (x *trial) begin(fate func(context.Context) error, opts ...stream.Option) {
	x.fate = fate
	s := x.src.with(stream.Traits{Redelivers: true, Finite: x.holdsAll})
	x.job = start(x.t, stream.To(s, x.sink(rig{x.t, x.work, x.peek}), opts...))
	for _, burst := range [][]int{span(0, 3), span(3, 6), span(6, 12)} {
		x.src.send(burst...)
		pass(time.Second)
	}
	if x.holdsAll {
		x.src.end()
		pass(0)
	}
}

func (x *trial) requireOnlyFinishedIsCommitted() {
	for _, v := range x.src.committed() {
		dropped := slices.Contains(x.drops, v) || x.shifting && (x.spared.Load() || !slices.Contains(x.called.all(), v))
		skipped := slices.Contains(offsets(x.failures.all()...), v)
		require.True(x.t, dropped || skipped || slices.Contains(x.finished.all(), v), "%d is committed and not finished", v)
	}
	require.Empty(x.t, x.src.twice)
}

func (x *trial) requireNothingDoneTwice() {
	called := sorted(x.called.all())
	require.Equal(x.t, slices.Compact(slices.Clone(called)), called)
	require.Subset(x.t, x.src.committed(), called)
}

func (x *trial) requireStoppedOnVictim() error {
	err := x.wait()
	require.ErrorIs(x.t, err, errBoom)
	require.Contains(x.t, offsets(as[*stream.Failure](x.t, err)), victim)
	require.Error(x.t, x.Check(x.t.Context()))
	require.Empty(x.t, x.failures.all())
	require.NotContains(x.t, x.src.committed(), victim)
	if !x.holdsAll {
		require.Subset(x.t, x.src.committed(), span(0, 3))
	}
	return err
}

func (x *trial) requireStopIsNoFailure(err error) {
	if x.holdsAll {
		require.ErrorIs(x.t, err, stream.ErrIncomplete)
	} else {
		require.NoError(x.t, err)
	}
	require.Empty(x.t, x.failures.all())
}

// finishAfterRevoke has the partition come back, and the rest of it finish.
func (x *trial) finishAfterRevoke() {
	x.requireOnlyFinishedIsCommitted()
	if x.spared.Store(true); !x.holdsAll {
		x.src.reassign(0)
		defer func() { require.Equal(x.t, span(0, 12), x.src.committed()) }()
	}
	x.src.end()
	require.NoError(x.t, x.wait())
	require.Empty(x.t, x.failures.all())
}

func (x *trial) cutShortBy(fate func(context.Context) error, stop func()) {
	x.begin(fate, skipInto(&x.failures))
	require.Contains(x.t, x.called.all(), victim)
	stop()
	x.requireStopIsNoFailure(x.wait())
	require.NotContains(x.t, x.src.committed(), victim)
}

func (x *trial) revokedTooSoon(fate func(context.Context) error) {
	x.begin(fate, skipInto(&x.failures))
	require.Equal(x.t, x.src.single, x.src.revoke(0), "only a tracker waits")
	pass(time.Second)
	require.NotContains(x.t, x.src.committed(), victim)
	x.finishAfterRevoke()
}

func slowly(ctx context.Context) error { return sleep(ctx, 10*time.Second) }

// hangThenLie claims success for work that was cut short.
func hangThenLie(ctx context.Context) error { <-ctx.Done(); return nil }

var endings = []struct {
	name string
	fits func(e entry, single bool) bool // nil for all
	run  func(*trial)
}{
	{"completion", nil, func(x *trial) {
		x.begin(nil)
		x.src.end()
		require.NoError(x.t, x.wait())
		require.Equal(x.t, span(0, 12), x.src.committed())
		require.Equal(x.t, span(0, 12), sorted(append(x.called.all(), x.drops...)))
	}},
	{"error", nil, func(x *trial) {
		x.begin(func(context.Context) error { return errBoom })
		_ = x.requireStoppedOnVictim()
	}},
	{"skipped error", nil, func(x *trial) {
		x.begin(func(context.Context) error { return errBoom }, skipInto(&x.failures))
		x.src.end()
		require.NoError(x.t, x.wait())
		require.Len(x.t, x.failures.all(), 1)
		require.Contains(x.t, offsets(x.failures.all()...), victim)
		require.Equal(x.t, span(0, 12), x.src.committed())
	}},
	{"panic", func(e entry, _ bool) bool { return !e.detached }, func(x *trial) {
		x.begin(func(context.Context) error { panic(errBoom) }, skipInto(&x.failures))
		require.Contains(x.t, string(as[*stream.PanicError](x.t, x.requireStoppedOnVictim()).Stack), "(*trial).work")
	}},
	{"panic in a pure function", func(e entry, _ bool) bool { return e.peeks }, func(x *trial) {
		x.peekPanics = true
		x.begin(nil, skipInto(&x.failures))
		require.Contains(x.t, string(as[*stream.PanicError](x.t, x.requireStoppedOnVictim()).Stack), "(*trial).peek")
	}},
	{"drain", nil, func(x *trial) {
		x.begin(slowly, skipInto(&x.failures))
		x.requireStopIsNoFailure(x.stop())
		require.Contains(x.t, x.src.committed(), victim)
		x.requireNothingDoneTwice()
	}},
	{"drain limit", nil, func(x *trial) { x.cutShortBy(hang, func() { x.cancel() }) }},
	{"drain limit and no error", nil, func(x *trial) { x.cutShortBy(hangThenLie, func() { x.cancel() }) }},
	{"abort", nil, func(x *trial) { x.cutShortBy(hang, func() { x.Abort() }) }},
	{"revoke", func(_ entry, single bool) bool { return !single }, func(x *trial) {
		x.begin(slowly, skipInto(&x.failures))
		require.True(x.t, x.src.revoke(0))
		require.Contains(x.t, x.src.committed(), victim)
		x.finishAfterRevoke()
		x.requireNothingDoneTwice()
	}},
	{"revoke limit", nil, func(x *trial) { x.revokedTooSoon(hang) }},
	{"revoke limit and no error", nil, func(x *trial) { x.revokedTooSoon(hangThenLie) }},
}

func TestEveryOperatorThroughEveryEnding(t *testing.T) {
	t.Parallel()
	for _, e := range catalogue {
		for _, ending := range endings {
			for source, single := range map[string]bool{"tracker": false, "single handles": true} {
				if ending.fits != nil && !ending.fits(e, single) {
					continue
				}
				t.Run(e.name+"/"+ending.name+"/"+source, func(t *testing.T) {
					bubble(t, func(t *testing.T) {
						x := &trial{entry: e, t: t, src: newTopic()}
						x.src.single = single
						ending.run(x)
						x.requireOnlyFinishedIsCommitted()
					})
				})
			}
		}
	}
}
