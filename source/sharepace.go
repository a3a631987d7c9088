package source

import (
	"cmp"
	"time"

	"github.com/weir/weir/internal/host"
)

const (
	maxClients, maxPoll           = 32, 1000
	maxFixedClients, maxFixedPoll = 200, 10_000
	// fewClients are enough to fetch while others' records are at work.
	fewClients = 4
	// crowdedGroup is the size at which a group gets no more members than it needs: half of a broker's default limit.
	crowdedGroup = 100

	// soon is how long the pipeline should need for all that is in flight.
	soon = time.Second
	// behindFor is how long far more than that must be in flight before less is taken.
	behindFor = 3 * time.Second
	// quietFor is how long there must be no backlog before half of the members leave.
	quietFor = time.Minute
	// enoughRecords is the fewest whose pace says something of those to come.
	enoughRecords = 16
)

// A sample is what a queue saw in a span of time.
type sample struct {
	span     time.Duration
	emitting time.Duration // handing records over, which includes waiting for the pipeline to have room

	// Of the polls that were finished: their number, those that were full, their records, and the time that their
	// members waited for the broker and for the pipeline.
	polls, full, polled int
	fetching, working   time.Duration

	taken, bytes, finished int

	// At its end. A member is stalled once it has waited for the pipeline for longer than soon.
	inFlight, stalled, partitions, groupSize int
}

// A pace is the number of members that a queue should have, and the size of their polls.
type pace struct {
	clients  int
	capacity float64 // the records that the pipeline can finish soon

	fixedClients, fixedSize int
	floor                   float64 // keeps every worker busy, however slow its calls
	budget                  host.Load
	recordSize              int64
	leastPoll               int64 // the records that a member takes at once, however small the pace would have its polls

	behind, quiet  time.Duration
	finishedBehind int
}

func newPace(config ShareConfig, workers int, budget host.Load) *pace {
	floor := float64(2 * max(workers, 1))
	return &pace{
		clients: max(config.Clients, 1), capacity: floor, floor: floor,
		fixedClients: config.Clients, fixedSize: config.PollSize, budget: budget, recordSize: recordOverhead, leastPoll: 1,
	}
}

// size returns the poll size for a new member.
func (p *pace) size() int {
	return cmp.Or(p.fixedSize, max(1, min(int(p.capacity)/max(p.clients, fewClients), maxPoll, p.sizeLimit())))
}

func (p *pace) sizeLimit() int {
	return int(max(1, min(p.budget.Records, p.budget.Bytes/p.recordSize)/int64(p.clients)))
}

// clientLimit returns how many members the budget has room for.
func (p *pace) clientLimit() int {
	return int(min(p.budget.Records/int64(max(p.fixedSize, 1)), p.budget.Bytes/(p.recordSize*p.leastPoll)))
}

// compare returns 1 for a poll size that is too large, -1 for one that is too small, and else 0. It is lenient, since a
// size changes only with its member, and a new member can take seconds to join.
func (p *pace) compare(size int) int {
	switch want := p.size(); {
	case size == want:
	case size > 2*want || size > p.sizeLimit():
		return 1
	case 4*size <= want || 2*size <= want && want == maxPoll:
		return -1
	}
	return 0
}

// learn takes in a sample.
func (p *pace) learn(s sample) {
	if s.taken > 0 {
		p.recordSize = int64(s.bytes/s.taken) + recordOverhead
	}
	if p.fixedSize > 0 && s.polls > 0 { // a fetch's limit in bytes can keep polls far below their size
		p.leastPoll = int64(s.polled / s.polls)
	}
	p.quiet += s.span
	if s.full > 0 || s.stalled > 0 {
		p.quiet = 0
	}
	clients, hungry := p.clients, s.emitting < s.span/2
	wasBehind := p.measure(s)
	if hungry {
		room := max(crowdedGroup-s.groupSize, 0)
		clients = max(clients, min(p.wanted(s), clients+room, maxClients))
	} else if wasBehind {
		clients /= 2
	}
	if p.quiet >= quietFor {
		clients, p.quiet = clients/2, 0
	}
	p.clients = cmp.Or(p.fixedClients, max(min(clients, p.clientLimit()), 1))
}

// measure brings the capacity up to date, and reports whether it has been found too high.
func (p *pace) measure(s sample) (lowered bool) {
	within := func(records int, span time.Duration) float64 {
		return max(p.floor, float64(records)*float64(soon)/float64(max(span, 1)))
	}
	shown := within(s.finished, s.span)
	if float64(s.inFlight) <= 2*shown {
		p.behind, p.finishedBehind = 0, 0
		if s.full > 0 && s.polled >= enoughRecords { // the time spent fetching is not the pipeline's
			shown = max(shown, within(s.polled, s.working))
		}
		p.capacity = max(p.capacity, shown)
		return false
	}
	p.behind += s.span
	p.finishedBehind += s.finished
	if p.behind < behindFor {
		return false
	}
	p.capacity = min(p.capacity, within(p.finishedBehind, p.behind))
	p.behind, p.finishedBehind = 0, 0
	return true
}

// wanted returns how many members could feed a pipeline that has room for more.
func (p *pace) wanted(s sample) int {
	// The broker gives a partition a second member only once the members outnumber the partitions, and so on.
	wanted := min(2*p.clients, s.stalled*s.partitions+1)
	switch {
	case s.full == 0 || 4*s.full < s.polls: // no backlog
		return wanted
	case s.working < s.fetching:
		return max(wanted, fewClients)
	case s.working < time.Duration(s.polls)*soon/4:
		return 4 * p.clients
	}
	return 2 * p.clients
}
