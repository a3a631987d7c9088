package ack_test

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
)

func settle(h *ack.Handle, outcome error) error {
	switch {
	case outcome == nil:
		return h.Ack()
	case errors.Is(outcome, ack.ErrReleased):
		h.Release()
		return nil
	default:
		return h.Nack(outcome)
	}
}

func TestAForkSettlesAfterItsLastPartWithTheWorstOutcome(t *testing.T) {
	for _, c := range []struct {
		parts []error
		want  error
	}{
		{[]error{nil, nil, nil}, nil},
		{[]error{ack.ErrReleased, nil}, ack.ErrReleased},
		{[]error{ack.ErrReleased, errBroken, nil}, errBroken},
		{[]error{errBroken, ack.ErrReleased}, errBroken},
	} {
		r := issue(newEpoch(), 3)
		parts, ok := r.Fork(len(c.parts))
		require.True(t, ok)
		require.ErrorIs(t, r.Ack(), ack.ErrSettled, "the parts decide")
		for i, outcome := range c.parts {
			settled, _ := parts.Outcome()
			require.False(t, settled)
			require.Empty(t, r.outcomes)
			require.Equal(t, r.Origin(), parts.At(i).Origin())
			require.NoError(t, settle(parts.At(i), outcome))
		}
		require.Equal(t, []error{c.want}, r.outcomes)
		settled, outcome := parts.Outcome()
		require.True(t, settled)
		require.Equal(t, c.want, outcome)
	}
}

func TestAForkIntoNothingAcks(t *testing.T) {
	r := issue(newEpoch(), 0)
	_, ok := r.Fork(0)
	require.True(t, ok)
	_, ok = r.Fork(2)
	require.False(t, ok)
	require.Equal(t, []error{nil}, r.outcomes)
}

func TestAForkInAnEndedEpochReleases(t *testing.T) {
	e := newEpoch()
	r := issue(e, 0)
	e.End(errRevoked)
	_, ok := r.Fork(2)
	require.False(t, ok)
	require.Equal(t, []error{ack.ErrReleased}, r.outcomes)
}

func TestRacingPartsSettleTheirRecordOnce(t *testing.T) {
	for range 200 {
		r := issue(newEpoch(), 0)
		parts, _ := r.Fork(4)
		var racers sync.WaitGroup
		for i, outcome := range []error{nil, ack.ErrReleased, errBroken, nil} {
			racers.Go(func() { assert.NoError(t, settle(parts.At(i), outcome)) })
		}
		racers.Wait()
		require.Equal(t, []error{errBroken}, r.outcomes)
	}
}

func TestAJoinSettlesItsOpenMembers(t *testing.T) {
	for _, outcome := range []error{nil, errBroken, ack.ErrReleased} {
		e := newEpoch()
		done, a, b := issue(e, 0), issue(e, 1), issue(e, 2)
		require.NoError(t, done.Ack())
		join := ack.Join([]*ack.Handle{done.Handle, a.Handle, nil, b.Handle})
		require.Equal(t, []*ack.Handle{a.Handle, b.Handle}, slices.Collect(join.Sources()))
		require.Equal(t, 2, join.Weight())
		require.Equal(t, a.Origin(), join.Origin())
		require.Same(t, e, join.Epoch())

		require.NoError(t, settle(join, outcome))
		require.Equal(t, [][]error{{nil}, {outcome}, {outcome}}, [][]error{done.outcomes, a.outcomes, b.outcomes})
		require.Nil(t, ack.Join([]*ack.Handle{a.Handle, nil}))
	}
}

func TestAJoinAcrossEpochsGoesOnForTheMembersThatAreKept(t *testing.T) {
	root := newEpoch()
	lost, kept := issue(root.Child(), 0), issue(root.Child(), 1)
	join := ack.Join([]*ack.Handle{lost.Handle, kept.Handle})
	require.Nil(t, join.Epoch())
	lost.Epoch().End(errRevoked)
	require.NoError(t, join.Context(t.Context()).Err())

	parts, ok := join.Fork(2)
	require.True(t, ok)
	require.NoError(t, errors.Join(parts.At(0).Ack(), parts.At(1).Ack()))
	require.Equal(t, []error{ack.ErrReleased}, lost.outcomes)
	require.Equal(t, []error{nil}, kept.outcomes)
}

func TestAJoinIsStaleOnceEveryMemberIs(t *testing.T) {
	root := newEpoch()
	a, b := issue(root.Child(), 0), issue(root.Child(), 1)
	join := ack.Join([]*ack.Handle{a.Handle, b.Handle})
	a.Epoch().End(errRevoked)
	b.Epoch().End(errRevoked)
	require.False(t, join.Live())
	require.ErrorIs(t, join.Ack(), ack.ErrStale)
	require.Equal(t, [][]error{{ack.ErrReleased}, {ack.ErrReleased}}, [][]error{a.outcomes, b.outcomes})
}

func TestSplitLetsMembersSettleApart(t *testing.T) {
	e := newEpoch()
	a, b := issue(e, 0), issue(e, 1)
	join := ack.Join([]*ack.Handle{a.Handle, b.Handle})
	require.True(t, join.Split())
	require.False(t, join.Split())
	require.ErrorIs(t, join.Ack(), ack.ErrSettled)
	require.NoError(t, errors.Join(a.Nack(errBroken), b.Ack()))
	require.Equal(t, [][]error{{errBroken}, {nil}}, [][]error{a.outcomes, b.outcomes})
}

func TestSplitRefusesWhatIsNoOpenJoin(t *testing.T) {
	e := newEpoch()
	parts, _ := issue(e, 0).Fork(2)
	settled := ack.Join([]*ack.Handle{issue(e, 1).Handle})
	require.NoError(t, settled.Ack())
	for _, h := range []*ack.Handle{issue(e, 2).Handle, parts.At(0), settled} {
		require.False(t, h.Split())
	}
}
