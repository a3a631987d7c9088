package host

import (
	"sync"

	"github.com/weir/weir/health"
)

// A counter keeps a run's counts of events that are rare beside its records.
type counter struct {
	mu     sync.Mutex
	counts health.Counts
}

// Count lets add change the counts.
func (c *counter) Count(add func(*health.Counts)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	add(&c.counts)
}

// CountCommit counts an attempt to store positions.
func (c *counter) CountCommit(err error) {
	c.Count(func(n *health.Counts) {
		if err == nil {
			n.Commits++
		} else {
			n.CommitFailures++
		}
	})
}
