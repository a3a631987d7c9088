package stream_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/stream"
)

var errRevoked = errors.New("revoked")

// A topic is a custom source that owns partitions as a group's member does. Each value is its own offset.
type topic struct {
	// single makes it issue handles one by one from an epoch, and not from a tracker.
	single bool
	// short is its gauge of pressure on the budget.
	short atomic.Int64

	host       *host.Host
	deliveries chan func(*stream.Emitter[int])

	mu     sync.Mutex
	owned  map[int32]*ack.Tracker
	sent   map[int]int32
	acked  map[int]bool // by a handle of single
	twice  []int        // settled more than once
	closed bool
}

func newTopic() *topic {
	return &topic{
		deliveries: make(chan func(*stream.Emitter[int]), 1024),
		owned:      map[int32]*ack.Tracker{}, sent: map[int]int32{}, acked: map[int]bool{},
	}
}

func (s *topic) stream() stream.Stream[int] { return s.with(stream.Traits{Redelivers: true}) }

func (s *topic) finite() stream.Stream[int] {
	return s.with(stream.Traits{Finite: true, Redelivers: true})
}

func (s *topic) with(traits stream.Traits) stream.Stream[int] {
	return stream.From(stream.SourceSpec[int]{
		Name: "topic", Traits: traits,
		Prepare: func(ctx context.Context) (func(context.Context) (stream.Reader[int], error), error) {
			s.host = host.From(ctx)
			s.host.OnReport(s.report)
			s.host.OnPressure(func() int { return int(s.short.Load()) })
			return func(context.Context) (stream.Reader[int], error) { return stream.ReadFunc[int](s.read), nil }, nil
		},
	})
}

func (s *topic) read(ctx context.Context, out *stream.Emitter[int]) error {
	for ctx.Err() == nil {
		select {
		case deliver, ok := <-s.deliveries:
			if !ok {
				return nil
			}
			deliver(out)
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (s *topic) report(snapshot *health.Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for partition, tracker := range s.owned {
		u := tracker.Unsettled()
		snapshot.InFlight += u.Count
		snapshot.Partitions = append(snapshot.Partitions, health.Partition{
			Topic: "numbers", Partition: partition, InFlight: u.Count, Oldest: u.Oldest, OldestAge: time.Since(u.Received),
		})
	}
}

// tracker returns the partition's latest tracker.
func (s *topic) tracker(partition int32) *ack.Tracker {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owned[partition] == nil {
		s.owned[partition] = ack.NewTracker(s.host.Epoch, "numbers", partition, ack.Position{})
	}
	return s.owned[partition]
}

// send delivers ascending values on partition 0. The pipeline must have started.
func (s *topic) send(values ...int) { s.sendOn(0, values...) }

func (s *topic) sendOn(partition int32, values ...int) {
	tracker := s.tracker(partition)
	s.mu.Lock()
	defer s.mu.Unlock()
	var at []int64
	for _, v := range values {
		at, s.sent[v] = append(at, int64(v)), partition
		if s.single {
			h := tracker.Epoch().Handle(origin(partition, v), s.settler(v))
			s.deliveries <- func(out *stream.Emitter[int]) { out.Emit(v, h) }
		}
	}
	if !s.single && len(values) > 0 {
		handles := tracker.Track(at, nil)
		s.deliveries <- func(out *stream.Emitter[int]) { out.EmitAll(values, handles) }
	}
}

func (s *topic) settler(v int) func(error) {
	settled := false
	return func(outcome error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if settled {
			s.twice = append(s.twice, v)
		}
		settled, s.acked[v] = true, s.acked[v] || outcome == nil
	}
}

// end completes the stream after what has been sent.
func (s *topic) end() {
	if !s.closed {
		s.closed = true
		close(s.deliveries)
	}
}

// revoke takes a partition away, and reports whether its started work ended within the drain limit.
func (s *topic) revoke(partition int32) bool {
	tracker := s.tracker(partition)
	defer tracker.End(errRevoked)
	defer s.host.Wait()()
	quiet := tracker.Close()
	defer s.host.Flush()()
	select {
	case <-quiet:
		return true
	case <-time.After(s.host.Drain):
		return false
	}
}

// reassign takes a revoked partition back, and delivers what was not committed.
func (s *topic) reassign(partition int32) {
	from := s.tracker(partition).Position()
	var again []int
	s.mu.Lock()
	s.owned[partition] = ack.NewTracker(s.host.Epoch, "numbers", partition, from)
	for v, p := range s.sent {
		if p == partition && !s.acked[v] && !from.Covers(int64(v)) {
			again = append(again, v)
		}
	}
	s.mu.Unlock()
	s.sendOn(partition, sorted(again)...)
}

// committed returns the values that would not be delivered again.
func (s *topic) committed() (values []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	positions := map[int32]ack.Position{}
	for partition, tracker := range s.owned {
		positions[partition] = tracker.Position()
	}
	for v, partition := range s.sent {
		if s.acked[v] || positions[partition].Covers(int64(v)) {
			values = append(values, v)
		}
	}
	return sorted(values)
}
