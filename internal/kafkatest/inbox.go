package kafkatest

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/stream"
)

// A Journal is a list that any goroutine may add to. The zero value is empty.
type Journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

// Add appends an entry.
func (j *Journal[T]) Add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

// All returns the entries so far.
func (j *Journal[T]) All() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clip(j.entries)
}

// Len returns the number of entries so far.
func (j *Journal[T]) Len() int { return len(j.All()) }

// An Inbox is a running pipeline whose messages are the test's to settle.
type Inbox[T any] struct {
	*Job
	Journal[stream.Message[T]]
}

// Receive runs the stream into an inbox. Its drain limit is 0 unless the options say otherwise, so that a stop or a
// revoke does not wait for what the test holds.
func Receive[T any](t testing.TB, s stream.Stream[T], opts ...stream.Option) *Inbox[T] {
	in := &Inbox[T]{}
	in.Job = Start(t, stream.To(s, stream.Manual(in.Add), append([]stream.Option{stream.Drain(0)}, opts...)...))
	return in
}

// First waits for n messages, and returns them.
func (in *Inbox[T]) First(n int) []stream.Message[T] {
	in.t.Helper()
	in.Await(fmt.Sprintf("%d messages have come", n), func(health.Snapshot) bool { return in.Len() >= n })
	return in.All()[:n]
}

// Ack waits for n messages, and acks them but for those at the offsets to hold.
func (in *Inbox[T]) Ack(n int, hold ...int64) {
	in.t.Helper()
	for _, m := range in.First(n) {
		if !slices.Contains(hold, Origin(m).Offset) {
			require.NoError(in.t, m.Ack())
		}
	}
}

// Offsets waits for n messages, and returns their offsets.
func (in *Inbox[T]) Offsets(n int) (offsets []int64) {
	in.t.Helper()
	for _, m := range in.First(n) {
		offsets = append(offsets, Origin(m).Offset)
	}
	return offsets
}

// Origin returns where a message's record came from.
func Origin[T any](m stream.Message[T]) ack.Origin { return ack.FromContext(m.Context()).Origin() }

// Span returns the offsets from one up to, but not including, another.
func Span(from, to int64) (offsets []int64) {
	for ; from < to; from++ {
		offsets = append(offsets, from)
	}
	return offsets
}
