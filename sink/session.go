package sink

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
)

var (
	// errAborted marks a transaction that is known not to have committed, and whose producer can go on.
	errAborted = errors.New("sink: the transaction was aborted")
	// errRefused stands for the reasons that franz-go does not pass on.
	errRefused = errors.New("the group's coordinator did not take its offsets, as during a rebalance")
	errNoGroup = errors.New("the source is not a member of its group at present")
	// errTimedOut marks a commit that came after the broker had aborted. franz-go then refuses to go on.
	errTimedOut = errors.New("the transaction timed out before its commit")
	errNoAnswer = fmt.Errorf("the broker did not answer: %w", context.DeadlineExceeded)
)

// A session begins and ends transactions, one at a time, and tells their three outcomes apart.
type session struct {
	id        string
	endLimit  time.Duration // the client would otherwise send a commit for ever
	group     *kgo.GroupTransactSession
	timeout   time.Duration
	active    bool
	startedAt time.Time
	count     func(func(*health.Counts))
	// unanswered is set when a request to end a transaction may have reached the broker with no answer.
	unanswered atomic.Bool
	// onOffsets is called when the broker has answered a transaction's offsets. No commit is asked for before that.
	onOffsets atomic.Pointer[func()]
}

func (s *session) construct(opts ...kgo.Opt) (_ *kgo.Client, err error) {
	if s.group, err = kgo.NewGroupTransactSession(opts...); err != nil {
		return nil, err
	}
	return s.group.Client(), nil
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (s *session) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if key == kmsg.EndTxn.Int16() && e2e.Err() != nil {
		s.unanswered.Store(true)
	}
	if call := s.onOffsets.Load(); call != nil && key == kmsg.TxnOffsetCommit.Int16() && e2e.Err() == nil {
		(*call)()
	}
}

func (s *session) start() error {
	if err := s.group.Begin(); err != nil {
		return fmt.Errorf("sink: beginning a transaction of %q: %w", s.id, err)
	}
	s.active, s.startedAt = true, time.Now()
	return nil
}

// commit ends the transaction, whose records must all have been confirmed, with the books' offsets if there are books.
// Its error wraps errAborted, or is an *UnknownOutcomeError, or is fatal to the producer.
func (s *session) commit(ctx context.Context, books *ledger.Books) error {
	if books != nil {
		// With no identity the broker would skip its fencing.
		if books.MemberID == "" || books.Generation < 1 {
			return s.abortFor(ctx, errNoGroup)
		}
		ctx = kgo.PreTxnCommitFnContext(ctx, func(req *kmsg.TxnOffsetCommitRequest) error { addOffsets(req, books); return nil })
	}
	committed, asked, err := s.end(ctx, books != nil && len(books.Changed()) > 0)
	if committed {
		s.active = false
		s.count(func(n *health.Counts) { n.Committed++ })
		return nil
	}
	err = s.judge(ctx, asked, err)
	if _, unknown := errors.AsType[*UnknownOutcomeError](err); unknown {
		s.count(func(n *health.Counts) { n.Unknown++ })
	} else {
		s.count(func(n *health.Counts) { n.Aborted++ })
	}
	return err
}

// judge returns the error for a transaction whose commit did not succeed.
func (s *session) judge(ctx context.Context, asked bool, err error) error {
	unanswered := asked && s.unanswered.Load()
	// Ending again tells whether the session has aborted, or has lost track.
	abortErr := s.rollBack(ctx)
	switch {
	case err == nil && abortErr == nil:
		return fmt.Errorf("%w: %w", errAborted, errRefused)
	case err == nil:
		return abortErr
	case abortErr == nil && !unanswered:
		return fmt.Errorf("%w: %w", errAborted, err)
	case unanswered || asked && !kafka.Refused(err):
		return &UnknownOutcomeError{ID: s.id, Err: errors.Join(err, abortErr)}
	case errors.Is(err, kerr.InvalidTxnState) && time.Since(s.startedAt) >= s.timeout: // one that is fenced is told so
		return fmt.Errorf("%w: %w: %w", errAborted, errTimedOut, err)
	default:
		return fmt.Errorf("sink: committing a transaction of %q: %w", s.id, err)
	}
}

// end tries to commit, and reports whether the broker may have been asked to. The time limit runs only from then: a
// transaction whose offsets got no answer can only abort, so that outage can be waited out.
func (s *session) end(ctx context.Context, withOffsets bool) (committed, asked bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	limit := time.AfterFunc(math.MaxInt64, cancel)
	defer limit.Stop()
	var mayCommit atomic.Bool
	ask := func() { mayCommit.Store(true); limit.Reset(s.endLimit) }
	s.onOffsets.Store(&ask)
	defer s.onOffsets.Store(nil)
	if s.unanswered.Store(false); !withOffsets {
		ask()
	}
	committed, err = s.group.End(ctx, kgo.TryCommit)
	return committed, mayCommit.Load(), inTime(err)
}

// inTime replaces the error of a wait that was given up, which Run's caller could take for a clean stop.
func inTime(err error) error {
	if errors.Is(err, context.Canceled) {
		return errNoAnswer
	}
	return err
}

func addOffsets(req *kmsg.TxnOffsetCommitRequest, books *ledger.Books) {
	req.MemberID, req.Generation, req.InstanceID = books.MemberID, books.Generation, books.InstanceID
	for _, a := range books.Changed() { // they come by topic
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != a.ID.Topic {
			req.Topics = append(req.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: a.ID.Topic})
		}
		var gaps string
		if books.Session == nil { // with a store, the group's offsets only show the lag
			gaps = a.Gaps()
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
			Partition: a.ID.Partition, Offset: a.Done.Offset, LeaderEpoch: a.LeaderEpoch, Metadata: &gaps,
		})
	}
}

// abort ends the transaction, if one is open.
func (s *session) abort(ctx context.Context) error {
	if !s.active {
		return nil
	}
	s.count(func(n *health.Counts) { n.Aborted++ })
	return s.rollBack(ctx)
}

func (s *session) rollBack(ctx context.Context) error {
	s.active = false
	if _, err := s.group.End(ctx, kgo.TryAbort); err != nil {
		return fmt.Errorf("sink: aborting a transaction of %q: %w", s.id, inTime(err))
	}
	return nil
}

// abortFor aborts, and returns the cause wrapped in errAborted or joined with the abort's own error.
func (s *session) abortFor(ctx context.Context, cause error) error {
	if err := s.abort(ctx); err != nil {
		return errors.Join(inTime(cause), err)
	}
	return fmt.Errorf("%w: %w", errAborted, cause)
}

// passing reports whether the cause of an abort may be gone at the next attempt. If the producer has been fenced, the
// abort has failed too.
func passing(err error) bool {
	answer, answered := errors.AsType[*kerr.Error](err)
	if !answered {
		return true
	}
	if answer == kerr.UnknownTopicOrPartition || answer == kerr.UnknownTopicID || answer == kerr.CorruptMessage {
		return false
	}
	return answer.Retriable || slices.Contains([]*kerr.Error{
		kerr.InvalidProducerEpoch,     // the broker's answer after the timeout
		kerr.InvalidProducerIDMapping, // and after a week with no transaction
		kerr.InvalidTxnState, kerr.TransactionAbortable, kerr.ConcurrentTransactions, kerr.OperationNotAttempted,
		kerr.UnknownProducerID, kerr.OutOfOrderSequenceNumber, kerr.UnknownServerError,
		kerr.FencedMemberEpoch, kerr.OffsetMetadataTooLarge,
	}, answer)
}
