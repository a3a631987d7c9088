package health

import (
	"slices"
	"time"
)

// A Stage is the state of one source, operator or sink. Its counts begin with each run.
type Stage struct {
	Name string
	// Calls counts the calls of the stage's function, retries included or, for a stage that has none that can take
	// long, the values that it took. It is exact while the stage rests, and else a moment behind.
	Calls int64
	// Failures counts errors, nacks and panics, but not work that was cut short. Retries counts those that were to be
	// tried again, and GivenUp the values that went to the failure policy.
	Failures, Retries, GivenUp int64
	// Queued counts the values that wait at the stage: in line, in an open batch, in a backoff that frees a worker, or as
	// unsettled messages.
	Queued int
	// Busy counts the calls in progress, of at most Workers.
	Busy, Workers int
	// Latency is of the calls that have returned. Where calls come more than about 20,000 times a second on one
	// goroutine, only some are timed, and each stands for those after it.
	Latency Histogram
}

var bounds = [...]time.Duration{
	10 * time.Microsecond, 100 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute,
}

// Bounds returns the inclusive upper bounds of a [Histogram]'s buckets, but for the last, which has none.
func Bounds() []time.Duration { return slices.Clone(bounds[:]) }

// A Histogram counts durations.
type Histogram struct {
	// Buckets holds a count for each of the [Bounds], and one for what is longer. They are not cumulative.
	Buckets [len(bounds) + 1]int64

	// The sum is exact, since Prometheus takes a fall by rounding for a restart. One Duration would overflow in months.
	seconds int64
	rest    time.Duration
}

// Add counts a duration n times.
func (h *Histogram) Add(d time.Duration, n int64) {
	i, _ := slices.BinarySearch(bounds[:], d)
	h.Buckets[i] += n
	h.rest += d * time.Duration(n)
	h.seconds, h.rest = h.seconds+int64(h.rest/time.Second), h.rest%time.Second
}

// Seconds returns the sum of the durations.
func (h *Histogram) Seconds() float64 { return float64(h.seconds) + h.rest.Seconds() }

// Count returns the number of durations.
func (h *Histogram) Count() (n int64) {
	for _, count := range h.Buckets {
		n += count
	}
	return n
}

// Counts are what a run's Kafka sources and sinks have done.
type Counts struct {
	// Commits counts the times that positions, or a share group's acknowledgements, were stored,
	// and CommitFailures the attempts that failed.
	Commits, CommitFailures int64
	// Transactions, by outcome.
	Committed, Aborted, Unknown int64
	// DeadLetters counts the dead letters given to the producer.
	DeadLetters int64
	// Rebalances counts the assignments that the group gave this member, the first and unchanged ones included.
	Rebalances int64
	// LostPartitions counts the partitions that went with no chance to commit.
	LostPartitions int64
}
