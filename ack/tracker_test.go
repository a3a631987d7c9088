package ack_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
)

// A payload counts the records that were released.
type payload struct{ released int }

func (p *payload) Release(n int) { p.released += n }

func newTracker(from ack.Position) *ack.Tracker { return ack.NewTracker(newEpoch(), "t", 4, from) }

func sequence(n int) []int64 {
	offsets := make([]int64, n)
	for i := range offsets {
		offsets[i] = int64(i)
	}
	return offsets
}

func TestThePositionIsUnknownUntilARecordArrives(t *testing.T) {
	tracker := newTracker(ack.Position{Offset: -1})
	require.Equal(t, ack.Position{Offset: -1}, tracker.Position())
	tracker.Track([]int64{40}, nil)
	require.Equal(t, ack.Position{Offset: 40}, tracker.Position())
}

func TestAHandleFindsItsPayloadAcrossHoles(t *testing.T) {
	offsets, given := []int64{10, 12, 13, 10 + ack.MaxSpan}, &payload{}
	block := newTracker(ack.Position{}).Track(offsets, given)
	for i, offset := range offsets {
		found, index := block.At(i).Payload()
		require.Same(t, given, found)
		require.Equal(t, i, index)
		require.Equal(t, ack.Origin{Topic: "t", Partition: 4, Offset: offset}, block.At(i).Origin())
	}
	parts, _ := block.At(0).Fork(1)
	found, _ := parts.At(0).Payload()
	require.Nil(t, found)
}

func TestANackedPartCutsThePositionAtOnce(t *testing.T) {
	tracker := newTracker(ack.Position{})
	block := tracker.Track(sequence(2), nil)
	parts, _ := block.At(0).Fork(2)
	require.NoError(t, errors.Join(block.At(1).Ack(), parts.At(0).Nack(errBroken)))
	require.Equal(t, ack.Position{}, tracker.Position())
}

func TestARunTrackedAfterCloseIsReleased(t *testing.T) {
	tracker := newTracker(ack.Position{})
	<-tracker.Close()
	settled, outcome := tracker.Track(sequence(2), nil).Outcome()
	require.True(t, settled)
	require.ErrorIs(t, outcome, ack.ErrReleased)
}

func TestRacingAcksNeverMoveThePositionPastUnfinishedWork(t *testing.T) {
	const n, workers = 2000, 4
	tracker, given := newTracker(ack.Position{}), &payload{}
	block := tracker.Track(sequence(n), given)
	var finished [n]atomic.Bool
	var ackers sync.WaitGroup
	for first := range workers {
		ackers.Go(func() {
			for i := first; i < n; i += workers {
				finished[i].Store(true)
				assert.NoError(t, block.At(i).Ack())
			}
		})
	}
	for p := (ack.Position{}); p.Offset < n; {
		tracker.Unsettled()
		p = tracker.Position()
		for i := range finished {
			if p.Covers(int64(i)) && !finished[i].Load() {
				require.FailNow(t, "unfinished work is covered", "offset %d", i)
			}
		}
	}
	ackers.Wait()
	require.Equal(t, n, given.released)
}

func TestCloseWaitsForExactlyTheRecordsThatStarted(t *testing.T) {
	const n = 200
	for range 200 {
		tracker := newTracker(ack.Position{})
		block := tracker.Track(sequence(n), nil)
		var started int64
		var worker sync.WaitGroup
		worker.Go(func() {
			for i := range n {
				if h := block.At(i); h.Start() {
					started++
					assert.NoError(t, h.Ack())
				}
			}
		})
		<-tracker.Close()
		position := tracker.Position()
		worker.Wait()
		require.Equal(t, ack.Position{Offset: started}, position)
	}
}
