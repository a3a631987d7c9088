package source

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/host"
)

var roomy = host.Load{Records: 100_000, Bytes: 64 << 20}

// backlog is a second in which full polls of 100-byte records each took the pipeline that long.
func backlog(polls, size int, each time.Duration) sample {
	n := polls * size
	return sample{
		span: time.Second, polls: polls, full: polls, polled: n, taken: n, bytes: 100 * n, finished: n, partitions: 6,
		working: time.Duration(polls) * each, fetching: time.Duration(polls) * time.Millisecond,
	}
}

func TestPaceTakesLargePollsWithFewClientsForQuickWork(t *testing.T) {
	p := newPace(ShareConfig{}, 0, roomy)
	require.Equal(t, 1, p.size())
	for range 5 {
		p.learn(backlog(900, 1, 20*time.Microsecond))
	}
	require.Equal(t, []int{fewClients, maxPoll, -1}, []int{p.clients, p.size(), p.compare(1)})
}

func TestPaceDoesNotJudgeByOneQuickRecord(t *testing.T) {
	p := newPace(ShareConfig{}, 0, roomy)
	p.learn(backlog(1, 1, time.Microsecond))
	require.Equal(t, 1, p.size())
}

func TestPaceAddsClientsOnlyWhileThePipelineHasRoom(t *testing.T) {
	p, s := newPace(ShareConfig{}, 500, roomy), backlog(4, 250, 200*time.Millisecond)
	s.emitting = s.span
	p.learn(s)
	require.Equal(t, 1, p.clients)
	s.emitting = 0
	for range 4 {
		p.learn(s)
	}
	require.Equal(t, maxClients, p.clients)
	p.learn(sample{span: quietFor})
	require.Equal(t, maxClients/2, p.clients)
}

func TestPaceOutnumbersThePartitionsAroundAHeldRecord(t *testing.T) {
	p := newPace(ShareConfig{}, 0, roomy)
	for range 10 {
		p.learn(sample{span: time.Second, inFlight: 1, stalled: 1, partitions: 6})
	}
	require.Equal(t, 7, p.clients)
}

func TestPaceTakesLessOnceThePipelineHasStayedBehind(t *testing.T) {
	p := newPace(ShareConfig{}, 0, roomy)
	p.learn(backlog(900, 1, 20*time.Microsecond))
	slow := sample{span: time.Second, emitting: time.Second, finished: 40, inFlight: 4000}
	p.learn(slow)
	require.Equal(t, maxPoll, p.size(), "a hiccup changes nothing")
	p.learn(slow)
	p.learn(slow)
	require.Equal(t, []int{2, 10, 1}, []int{p.clients, p.size(), p.compare(maxPoll)})
}

func TestPaceKeepsToItsLimits(t *testing.T) {
	learn := func(config ShareConfig, budget host.Load, change func(*sample)) *pace {
		p, s := newPace(config, 500, budget), backlog(100, 1000, 10*time.Millisecond)
		change(&s)
		for range 10 {
			p.learn(s)
		}
		return p
	}
	p := learn(ShareConfig{Clients: 3, PollSize: 7}, roomy, func(*sample) {})
	require.Equal(t, []int{3, 7, 0}, []int{p.clients, p.size(), p.compare(7)})
	p = learn(ShareConfig{}, host.Load{Records: 100, Bytes: roomy.Bytes}, func(*sample) {})
	require.LessOrEqual(t, p.clients*p.size(), 100)
	p = learn(ShareConfig{}, roomy, func(s *sample) { s.bytes = s.taken << 20 })
	require.LessOrEqual(t, p.clients*p.size(), 64)
	p = learn(ShareConfig{}, roomy, func(s *sample) { s.groupSize = crowdedGroup })
	require.Equal(t, 1, p.clients)
}

func TestPaceHasNoMoreClientsThanTheBudgetHasBytesFor(t *testing.T) {
	for _, config := range []ShareConfig{{}, {PollSize: 4}} {
		p, s := newPace(config, 500, roomy), backlog(100, 4, 10*time.Millisecond)
		for range 10 {
			p.learn(s)
		}
		require.Equal(t, maxClients, p.clients)
		const large = 8 << 20
		s.bytes = s.taken * large
		p.learn(s)
		require.LessOrEqual(t, int64(p.clients*p.size()*large), roomy.Bytes, "PollSize %d", config.PollSize)
	}
}
