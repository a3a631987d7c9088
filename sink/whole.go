package sink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
)

// beginWhole starts the clock, as the broker does at a transaction's first record.
func (t *transaction) beginWhole() {
	t.begin.Do(func() {
		now := time.Now()
		t.began.Store(&now)
		t.expiry = time.AfterFunc(t.timeout, func() { t.host.Fail(t.explain(errors.New("sink: the broker aborts it"))) })
	})
}

func (t *transaction) expired() bool {
	began := t.began.Load()
	return began != nil && time.Since(*began) >= t.timeout
}

// explain says what to do about an error that came of a whole-stream transaction's timeout. t may be nil.
func (t *transaction) explain(err error) error {
	if t == nil || err == nil || !t.expired() {
		return err
	}
	return fmt.Errorf("sink: the stream has outlasted its transaction's timeout of %v; raise sink.Timeout, "+
		"and beyond 15 minutes the broker's transaction.max.timeout.ms too: %w", t.timeout, err)
}

// finishWhole commits a stream that has completed. Every output has been confirmed, or the run would have failed.
func (t *transaction) finishWhole(ctx context.Context) error {
	t.begin.Do(func() {})
	t.finishing = ctx
	switch {
	case t.expiry != nil && !t.expiry.Stop():
		return t.explain(errAborted)
	case t.rollbackOnly.Load():
		return ErrRolledBack
	case !t.ledger.Offered():
		return t.explain(t.session.commit(ctx, nil))
	}
	// Only a transaction with no outputs can be made again.
	final := func(err error) bool { return t.expiry != nil || !errors.Is(err, errAborted) || !passing(err) }
	return t.explain(kafka.Persist(ctx, 15*time.Second, final, t.ledger.Commit))
}

// commitWhole is the source's committer. The source calls it for finishWhole, and again, in vain, when it closes.
func (t *transaction) commitWhole(_ context.Context, books *ledger.Books) error {
	if t.host.Complete() || t.expiry == nil && len(books.Changed()) == 0 {
		return nil
	}
	if t.host.Failed() { // a partition has just gone, so the books lack inputs whose outputs are in the transaction
		return host.ErrClosed
	}
	if !t.active {
		if err := t.start(); err != nil {
			return err
		}
	}
	err := t.commit(t.finishing, books)
	if err == nil {
		t.host.SetComplete() // while the source's lock is held, or a revoke could commit again
	}
	return err
}
