package stream_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
)

func TestStateIsRefusedOnASourceThatRedelivers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		merged := stream.Merge(stream.FromSlice([]int{0}), newTopic().stream())
		for _, s := range []ints{stream.Skip(merged, 1), stream.Scan(merged, sum), stream.Distinct(merged, 1, self)} {
			err := start(t, stream.To(s, stream.Discard[int]())).wait()
			require.ErrorIs(t, err, stream.ErrConfig)
			require.ErrorContains(t, err, "add PerEpoch")
		}
	})
}

func TestPerEpochStateIsFreshForEachAssignmentOfEachPartition(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, got := newTopic(), new(list[int])
		start(t, stream.ForEach(stream.Scan(src.stream(), sum, stream.PerEpoch()), got.put))
		src.sendOn(0, 1, 2)
		src.sendOn(1, 10)
		pass(0)
		require.True(t, src.revoke(0))
		src.reassign(0)
		src.sendOn(0, 4)
		src.sendOn(1, 20)
		pass(0)
		require.Equal(t, []int{1, 3, 10, 4, 30}, got.all())
	})
}

func TestPerEpochStateFailsOnAValueOfSeveralPartitions(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		j := start(t, stream.To(stream.Skip(stream.Batch(src.stream(), 2, time.Hour), 1, stream.PerEpoch()), stream.Discard[[]int]()))
		src.sendOn(0, 0)
		src.sendOn(1, 1)
		require.ErrorContains(t, j.wait(), "put this stage before the batch")
		require.Empty(t, src.committed())
	})
}

func TestDistinctForgetsItsOldestKey(t *testing.T) {
	bubble(t, func(t *testing.T) {
		got, err := stream.Collect(t.Context(), stream.Distinct(stream.FromSlice([]int{1, 2, 1, 3, 2, 1}), 2, self))
		require.NoError(t, err)
		require.Equal(t, []int{1, 2, 3, 1}, got)
	})
}

func TestFailedStepLeavesTheStateAsItWas(t *testing.T) {
	bubble(t, func(t *testing.T) {
		step := func(total, v int) (int, error) { return total + v, failOn(2, errBoom)(t.Context(), v) }
		values, skip := stream.FromSlice([]int{1, 2, 3}), stream.OnFailure(stream.Ignore(nil))
		got, err := stream.Collect(t.Context(), stream.Scan(values, step), skip)
		require.NoError(t, err)
		require.Equal(t, []int{1, 4}, got)
		got, err = stream.Collect(t.Context(), stream.Reduce(values, step), skip)
		require.NoError(t, err)
		require.Equal(t, []int{4}, got)
	})
}

func TestReduceSettlesItsInputsWithItsResult(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		_, held := holding(t, stream.Reduce(src.finite(), sum))
		src.send(1, 2, 3)
		src.end()
		pass(0)
		require.Empty(t, src.committed())
		require.Equal(t, 6, held.all()[0].Value)
		require.NoError(t, held.all()[0].Ack())
		require.Equal(t, []int{1, 2, 3}, src.committed())
	})
}

func TestReduceEmitsNoPartialResult(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		j, held := holding(t, stream.Reduce(src.finite(), sum))
		src.send(1, 2, 3)
		pass(0)
		require.ErrorIs(t, j.stop(), stream.ErrIncomplete)
		require.Empty(t, held.all())
		require.Empty(t, src.committed())
	})
}

func TestReduceFailsRatherThanCountARedeliveredRecordTwice(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, got := newTopic(), new(list[int])
		j := start(t, stream.ForEach(stream.Reduce(src.finite(), sum), got.put))
		src.send(1, 2, 3)
		pass(0)
		require.False(t, src.revoke(0))
		src.reassign(0)
		src.end()
		err := j.wait()
		require.Empty(t, got.all())
		require.ErrorContains(t, err, "delivered again")
		require.Empty(t, src.committed())
	})
}
