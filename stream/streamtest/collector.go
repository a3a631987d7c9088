package streamtest

import (
	"context"
	"slices"
	"sync"

	"github.com/weir/weir/stream"
)

// A Collector keeps the values that reach its sink. One of *stream.Failure can stand in for a dead-letter topic. The
// zero value is ready to use, and its methods are safe from any goroutine.
type Collector[T any] struct {
	mu     sync.Mutex
	values []T
}

// Sink returns a sink that keeps each value and acks it.
func (c *Collector[T]) Sink() stream.Sink[T] {
	return stream.Each(func(_ context.Context, v T) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.values = append(c.values, v)
		return nil
	})
}

// Values returns the values so far, in order of arrival.
func (c *Collector[T]) Values() []T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.values)
}
