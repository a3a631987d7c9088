package ack_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
)

var errBroken, errRevoked = errors.New("broken"), errors.New("revoked")

// A record is a source's handle with every outcome that was reported for it.
type record struct {
	*ack.Handle
	outcomes []error
}

func issue(e *ack.Epoch, offset int64) *record {
	r := &record{}
	r.Handle = e.Handle(ack.Origin{Topic: "t", Offset: offset}, func(err error) { r.outcomes = append(r.outcomes, err) })
	return r
}

func newEpoch() *ack.Epoch { return ack.NewEpoch(context.Background()) }

func TestTheFirstOutcomeStands(t *testing.T) {
	for name, c := range map[string]struct {
		settle func(*ack.Handle) error
		want   error
	}{
		"ack":     {(*ack.Handle).Ack, nil},
		"nack":    {func(h *ack.Handle) error { return h.Nack(errBroken) }, errBroken},
		"release": {func(h *ack.Handle) error { h.Release(); return nil }, ack.ErrReleased},
	} {
		for _, started := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " started=", started), func(t *testing.T) {
				r := issue(newEpoch(), 0)
				if started {
					require.True(t, r.Start())
				}
				require.NoError(t, c.settle(r.Handle))
				require.ErrorIs(t, r.Ack(), ack.ErrSettled)
				require.ErrorIs(t, r.Nack(errRevoked), ack.ErrSettled)
				r.Release()
				require.False(t, r.Start())
				require.Equal(t, []error{c.want}, r.outcomes)
			})
		}
	}
}

func TestANackWithNoReasonIsNoAck(t *testing.T) {
	r := issue(newEpoch(), 0)
	require.NoError(t, r.Nack(nil))
	require.ErrorContains(t, r.outcomes[0], "without a reason")
}

func TestANilHandleIsAlwaysLive(t *testing.T) {
	var h *ack.Handle
	require.NoError(t, errors.Join(h.Ack(), h.Nack(errBroken)))
	h.Release()
	parts, ok := h.Fork(2)
	require.True(t, ok && h.Start() && h.Live() && h.Split())
	require.Nil(t, parts.At(1))
	require.Nil(t, h.Epoch())
	require.Zero(t, h.Origin())
	require.Equal(t, 1, h.Weight())
	require.Empty(t, slices.Collect(h.Sources()))
	require.Equal(t, t.Context(), h.Context(t.Context()))
}

func TestOneOfRacingSettlesWins(t *testing.T) {
	for range 500 {
		r := issue(newEpoch(), 0)
		r.Start()
		var wins atomic.Int32
		var won error
		var racers sync.WaitGroup
		for _, outcome := range []error{nil, errBroken, nil, errRevoked} {
			racers.Go(func() {
				settle := r.Ack
				if outcome != nil {
					settle = func() error { return r.Nack(outcome) }
				}
				if err := settle(); err != nil {
					assert.ErrorIs(t, err, ack.ErrSettled)
				} else if wins.Add(1) == 1 {
					won = outcome
				}
			})
		}
		racers.Wait()
		require.EqualValues(t, 1, wins.Load())
		require.Equal(t, []error{won}, r.outcomes)
	}
}

func TestAnEndedEpochTakesNoAck(t *testing.T) {
	e := newEpoch()
	waiting, started := issue(e, 0), issue(e, 1)
	started.Start()
	e.End(errRevoked)
	for _, r := range []*record{waiting, started} {
		require.False(t, r.Live() || r.Start())
		require.ErrorIs(t, r.Ack(), ack.ErrStale)
		require.ErrorIs(t, r.Nack(errBroken), ack.ErrStale)
		require.Equal(t, []error{ack.ErrReleased}, r.outcomes)
	}
}

func TestACallThatWasCutShortCannotBeAcked(t *testing.T) {
	for range 500 {
		e := newEpoch()
		r := issue(e.Child(), 0)
		r.Start()
		go e.End(errRevoked)
		<-r.Context(t.Context()).Done()
		require.ErrorIs(t, r.Ack(), ack.ErrStale)
	}
}

func TestChildrenEndWithTheirParentAndNotTheReverse(t *testing.T) {
	root := newEpoch()
	first, second := root.Child(), root.Child()
	grandchild := second.Child()
	first.End(errBroken)
	require.False(t, root.Ended() || second.Ended())
	root.End(errRevoked)
	for _, e := range []*ack.Epoch{second, grandchild, root.Child()} {
		require.True(t, e.Ended())
		require.Equal(t, errRevoked, context.Cause(e.Context()))
	}
	require.Equal(t, errBroken, context.Cause(first.Context()))
}

func TestAContextHasTheRunsValuesAndEndsOnlyWithItsEpoch(t *testing.T) {
	type key struct{}
	parent, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, "value"))
	e := ack.NewEpoch(parent)
	r := issue(e, 7)
	ctx := r.Context(t.Context())
	derived, stop := context.WithCancel(ctx)
	defer stop()

	cancel()
	require.NoError(t, ctx.Err())
	require.Equal(t, "value", derived.Value(key{}))
	require.Same(t, r.Handle, ack.FromContext(ctx))
	require.Same(t, r.Handle, ack.FromContext(derived))
	require.Nil(t, ack.FromContext(parent))
	require.Equal(t, `ack.Handle(topic "t" partition 0 offset 7)`, fmt.Sprint(ctx))
	require.Zero(t, testing.AllocsPerRun(10, func() { ack.FromContext(r.Context(parent)) }))

	e.End(errRevoked)
	<-derived.Done()
	require.ErrorIs(t, ctx.Err(), context.Canceled)
	require.Equal(t, errRevoked, context.Cause(derived))
}
