// Package ledger lets a sink store a source's positions together with its own outputs.
//
// A source offers a [Ledger]. Unclaimed, it commits its positions itself. If a sink claims it, the source calls the
// sink's [Committer] at the same moments and under the same lock, so the sink never commits for a partition that has
// gone. [Pending] chooses what such a commit may hold.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/resume"
)

// Interval is the default time between the commits of a claimed ledger. Outputs are invisible until then.
const Interval = 100 * time.Millisecond

// A Committer stores the accounts' Done positions, which it may lower first. After an error nothing was stored, and
// it is called again, unless the error is host.ErrClosed. Its context ends only when the run can wait no longer.
type Committer func(context.Context, *Books) error

// A Ledger is the run's one account of finished work. The zero value is that of a run with no source that offers one.
type Ledger struct {
	// Group is the source's consumer group, if it has one.
	Group string
	// Store, if set by the source or by the sink, keeps the positions in place of the group.
	Store resume.Store
	// Commit commits now and waits for the result. Hurry asks for a commit soon.
	Commit func(context.Context) error
	Hurry  func()
	// Committer is set by the sink that has claimed the ledger.
	Committer Committer

	offers int
	unfit  error
}

// Books is the state of a source's partitions at one commit.
type Books struct {
	Accounts []*Account
	Replaced []Replaced
	// GapLimit is the most bytes that a gap map may take.
	GapLimit int
	// Reread reads the accounts' Done positions again, unless it is time for the commit to end.
	Reread func() bool
	// Reading reports whether more records may come before that time.
	Reading func() bool
	// Session is the open Store, if there is one.
	Session resume.Session
	// The source's identity in its group, which fences a commit by a member that has been replaced.
	MemberID   string
	Generation int32
	InstanceID *string
}

// An Account is one epoch of one partition.
type Account struct {
	ID          kafka.Partition
	Epoch       *ack.Epoch
	LeaderEpoch int32
	TopicID     string
	// Base is where the epoch began, or what it last committed. Done is what it has finished.
	Base, Done ack.Position
	// Stored is what the store has. It differs from Base after a seek.
	Stored ack.Position
	// Spoiled is set by the committer if some of the epoch's records can never be committed, because their outputs
	// also hold records that have gone to another owner. The source then reads the partition again from its commit.
	Spoiled bool
}

// Replaced is an epoch that a seek has ended. The commit that stores the new position takes the outputs of what it had
// finished below Until; the others are dropped.
type Replaced struct {
	Epoch *ack.Epoch
	Done  ack.Position
	Until int64
}

// Of returns the run's ledger.
func Of(h *host.Host) *Ledger { return host.Shared[Ledger](h) }

// Offer is called by a source. unfit, if not nil, is why its ledger must not be claimed.
func (l *Ledger) Offer(group string, commit func(context.Context) error, hurry func(), unfit error) {
	l.Group, l.Commit, l.Hurry = group, commit, hurry
	l.offers++
	l.unfit = errors.Join(l.unfit, unfit)
}

// Offered reports whether any source has offered a ledger.
func (l *Ledger) Offered() bool { return l.offers > 0 }

// Unfit returns why the sources so far must not have their ledger claimed, or nil.
func (l *Ledger) Unfit() error { return l.unfit }

// Claim makes c the committer, or says why the pipeline cannot be exactly-once. Call it once the pipeline is built.
func (l *Ledger) Claim(h *host.Host, c Committer) error {
	switch {
	case l.unfit != nil:
		return l.unfit
	case l.Committer != nil:
		return errors.New("another sink commits the source's positions; a pipeline can have one")
	case l.offers == 0:
		return errors.New("the source has no offsets to commit with the outputs; read from source.Kafka")
	case l.offers > 1 || !h.Atomic && h.Sources > 1:
		return errors.New("the pipeline merges sources, and a commit can hold the positions of only one; give one source several topics")
	case !h.Atomic && h.Stateful != "":
		return fmt.Errorf("stage %q keeps state in memory, which no commit includes", h.Stateful)
	case h.Atomic && h.CutOff != "":
		return fmt.Errorf("stage %q could end the stream between the outputs of one record; use UntilEnd", h.CutOff)
	}
	l.Committer = c
	return nil
}

// Changed returns the accounts whose Done position is not what is stored, or has moved since a seek.
func (b *Books) Changed() (changed []*Account) {
	for _, a := range b.Accounts {
		if a.Done.Offset >= 0 && (!a.Done.Equal(a.Stored) || !a.Done.Equal(a.Base)) {
			changed = append(changed, a)
		}
	}
	return changed
}

// Gaps returns the gap map of Done, whole: to cut it would be to double outputs.
func (a *Account) Gaps() string {
	gaps, _ := a.Done.GapMap(math.MaxInt32)
	return gaps
}

// Positions returns the changed accounts as a store keeps them.
func (b *Books) Positions() map[resume.Key]resume.Position {
	positions := map[resume.Key]resume.Position{}
	for _, a := range b.Changed() {
		positions[resume.Key(a.ID)] = resume.Position{Offset: a.Done.Offset, Gaps: a.Gaps(), LeaderEpoch: a.LeaderEpoch, TopicID: a.TopicID}
	}
	return positions
}
