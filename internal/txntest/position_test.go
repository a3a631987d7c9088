package txntest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

// seeking returns a finite stream that commits only at its end, and seeks when it first meets record at.
func (s *setup) seeking(at int, to int64) records {
	config, sought := s.config(s.Conn()), false
	config.UntilEnd, config.CommitInterval, config.Control = true, time.Hour, new(source.Control)
	return stream.Tap(source.Kafka(config), func(_ context.Context, r *kgo.Record) error {
		if sought || number(r) != at {
			return nil
		}
		sought = true
		return config.Control.Seek(source.Partition{Topic: s.from}, to)
	})
}

func TestASeekKeepsTheOutputsOfFinishedRecordsBelowIt(t *testing.T) {
	t.Parallel()
	for name, to := range map[string]int{"forward": 15, "back": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSetup(t, kafkatest.New(t), 1, 20, 3)
			require.NoError(t, s.run(stream.To(s.seeking(5, int64(to)), s.once())))
			s.requireOutputs(1, func(n int) bool { return n < 5 || n >= to })
		})
	}
}

func TestASeekFailsAWholeStreamThatHasBegun(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 1, 20, 3)
	require.ErrorContains(t, s.run(stream.To(s.seeking(5, 2), s.whole())), "one unit of work")
	require.Empty(t, s.Read(s.to))
}

func TestAGapMapThatSpansALeaderChangeIsCarriedForward(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Fake(t), 1, 10, 10)
	require.NoError(t, s.Fake.MoveTopicPartition(s.from, 0, s.Fake.LeaderFor(s.from, 0)))
	s.Produce(kafkatest.Numbered(s.from, 0, 10, 10)...)
	early := func(r *kgo.Record) bool { return r.Offset < 2 }
	first := kafkatest.Start(t, stream.To(stream.MapUnordered(s.endless(), 4, holding(early, nil)), s.once(), stream.Drain(0)))
	kafkatest.Eventually(t, "the others are visible", func() bool { return len(s.Read(s.to)) == 18 })
	first.Stop()

	// The second owner commits having read only a record of the earlier leader.
	require.NoError(t, s.run(stream.To(stream.Take(s.endless(), 1), s.once())))
	require.NoError(t, s.run(stream.To(s.finite(s.Conn()), s.once())))
	require.Len(t, s.Read(s.to), 20)
}

func TestAFiniteRunThatCannotCommitItsLastRecordsSaysSo(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 2, 3, 3)
	config, third := s.config(s.Conn()), source.Partition{Topic: s.Filled(1, 1)}
	config.Topics = append(config.Topics, third.Topic)
	config.UntilEnd, config.CommitInterval, config.Control = true, time.Hour, new(source.Control)
	config.OnAssigned = func(context.Context, []source.Partition) { _ = config.Control.Pause(third) } // so that it is not too late to seek
	// The seek spoils a batch of two partitions, which only the last commit finds out.
	batches := stream.Tap(stream.Batch(source.Kafka(config), 6, time.Hour), func(context.Context, []*kgo.Record) error {
		return errors.Join(config.Control.Seek(source.Partition{Topic: s.from}, 3), config.Control.Seek(third, 1))
	})
	require.ErrorIs(t, s.run(stream.To(stream.Flatten(batches), s.once())), stream.ErrIncomplete)
	require.Empty(t, s.Read(s.to))
}
