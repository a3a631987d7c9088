package host

import (
	"sync"

	"github.com/weir/weir/health"
)

// A Counter keeps a run's counts of events that are rare beside its records.
type Counter struct {
	mu     sync.Mutex
	counts health.Counts
}

// Count lets add change the counts.
func (c *Counter) Count(add func(*health.Counts)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	add(&c.counts)
}

// CountCommit counts an attempt to store positions.
func (c *Counter) CountCommit(err error) {
	c.Count(func(n *health.Counts) {
		if err == nil {
			n.Commits++
		} else {
			n.CommitFailures++
		}
	})
}
