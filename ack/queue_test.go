package ack_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
)

func result(h *ack.Handle) [2]bool {
	settled, acked := h.Result()
	return [2]bool{settled, acked}
}

func TestQueueCanIssueAnOffsetAgainInOneEpoch(t *testing.T) {
	epoch := ack.NewEpoch(t.Context())
	first := epoch.Issue("jobs", 1, []int64{7, 9}, nil)
	first.At(0).Release()
	again := epoch.Issue("jobs", 1, []int64{7}, nil).At(0)
	require.NoError(t, again.Ack())
	require.Equal(t, ack.Origin{Topic: "jobs", Partition: 1, Offset: 7}, again.Origin())
	require.Equal(t, [][2]bool{{true, false}, {false, false}, {true, true}}, [][2]bool{result(first.At(0)), result(first.At(1)), result(again)})
}

func TestWithdrawnMemberIsNotLiveAndItsBatchStillSettles(t *testing.T) {
	block := ack.NewEpoch(t.Context()).Issue("jobs", 0, []int64{0, 1}, nil)
	batch := ack.Join([]*ack.Handle{block.At(0), block.At(1)})
	block.At(0).Withdraw()
	require.Equal(t, []bool{false, true, true}, []bool{block.At(0).Live(), block.At(1).Live(), batch.Live()})
	require.NoError(t, batch.Ack())
	settled, err := block.Outcome()
	require.True(t, settled)
	require.NoError(t, err)
}
