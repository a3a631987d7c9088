package streamtest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

const name = "streamtest"

// An Outcome is what became of a record.
type Outcome string

// The outcomes.
const (
	// Unfinished is a record that was not read, is in flight, or was left for redelivery.
	Unfinished Outcome = "unfinished"
	// Acked is a record that was written, filtered out, or taken by a failure policy.
	Acked Outcome = "acked"
	// Nacked is a record whose failure stopped the pipeline.
	Nacked Outcome = "nacked"
)

// A Source is a finite source that acts as Kafka does: a second run delivers again what the first could not have
// committed. It serves one run at a time. Its methods are safe from any goroutine.
type Source[T any] struct {
	values []T

	mu       sync.Mutex
	latest   []*ack.Block // each value's latest delivery
	trackers map[kafka.Partition]*ack.Tracker
}

// NewSource returns a source of the values. Each has its index as its offset, in partition 0 of topic "streamtest".
//
// A *kgo.Record keeps its partition and any topic, and is what source.Record and source.Records return. The source
// emits a copy of it.
func NewSource[T any](values ...T) *Source[T] {
	return &Source[T]{values: slices.Clone(values), latest: make([]*ack.Block, len(values))}
}

// Stream returns the stream of the values, in order.
func (s *Source[T]) Stream() stream.Stream[T] {
	read := stream.ReadFunc[T](func(ctx context.Context, out *stream.Emitter[T]) error { s.emit(ctx, out); return nil })
	return stream.From(stream.SourceSpec[T]{
		Name: name, Traits: stream.Traits{Finite: true, Redelivers: true},
		Open: func(context.Context) (stream.Reader[T], error) { return read, nil },
	})
}

// Outcomes returns what has become of each value's latest delivery, in the order of the values.
func (s *Source[T]) Outcomes() []Outcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	outcomes := make([]Outcome, len(s.latest))
	for i, delivery := range s.latest {
		switch settled, err := delivery.Outcome(); {
		case !settled || errors.Is(err, ack.ErrReleased):
			outcomes[i] = Unfinished
		case err != nil:
			outcomes[i] = Nacked
		default:
			outcomes[i] = Acked
		}
	}
	return outcomes
}

func (s *Source[T]) emit(ctx context.Context, out *stream.Emitter[T]) {
	stored := s.resume(out.Epoch())
	for i := 0; i < len(s.values) && ctx.Err() == nil; i++ {
		if v, p, payload := s.at(i); !stored[p].Covers(int64(i)) {
			out.Emit(v, s.track(i, p, payload))
		}
	}
}

// resume gives each partition a new tracker, and returns the positions that the last run left.
func (s *Source[T]) resume(epoch *ack.Epoch) map[kafka.Partition]ack.Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored, trackers := map[kafka.Partition]ack.Position{}, map[kafka.Partition]*ack.Tracker{}
	for i := range s.values {
		if _, p, _ := s.at(i); trackers[p] == nil {
			if before := s.trackers[p]; before != nil {
				stored[p] = before.Position()
			}
			trackers[p] = ack.NewTracker(epoch, p.Topic, p.Partition, stored[p])
		}
	}
	s.trackers = trackers
	return stored
}

func (s *Source[T]) track(i int, p kafka.Partition, payload ack.Payload) *ack.Handle {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest[i] = s.trackers[p].Track([]int64{int64(i)}, payload)
	return s.latest[i].At(0)
}

// at returns the i-th value as it is to be emitted.
func (s *Source[T]) at(i int) (T, kafka.Partition, ack.Payload) {
	given, _ := any(s.values[i]).(*kgo.Record)
	if given == nil {
		return s.values[i], kafka.Partition{Topic: name}, nil
	}
	r := *given
	r.Topic, r.Offset = cmp.Or(r.Topic, name), int64(i)
	return any(&r).(T), kafka.Partition{Topic: r.Topic, Partition: r.Partition}, holder{&r}
}

// A holder lets sources and sinks find the record behind a handle.
type holder struct{ record *kgo.Record }

func (h holder) Record(int) *kgo.Record { return h.record }
func (holder) Release(int)              {}
