package sink

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/stream"
)

// abortTimeouts is for how many transaction timeouts every attempt may be aborted before the run fails.
const abortTimeouts = 12

var orderSeed = maphash.MakeSeed()

// A draft is an output that waits for its transaction.
type draft struct {
	target     *target
	key, value []byte
	headers    []kgo.RecordHeader
}

// orderOf tells which outputs must keep their order: those of one key in one topic.
func orderOf(d draft) (uint64, bool) {
	return maphash.Bytes(orderSeed, d.key) ^ 31*maphash.String(orderSeed, d.target.topic), d.key != nil
}

// A rollingWriter is a sink in rolling transactions. To the source, a value is acked once it is pending.
type rollingWriter[T any] struct {
	*writer[T]
	record kgo.Record
}

func (w *rollingWriter[T]) Write(ctx context.Context, m stream.Message[T]) error {
	r := &w.record
	span, err := w.fill(ctx, m.Value, r)
	if err == nil {
		span.End(nil, nil)
		w.txn.pending.Add(ctx, draft{&w.target, r.Key, r.Value, r.Headers}, kafka.Size(r), ack.FromContext(ctx))
		_ = m.Ack()
	}
	r.Key, r.Value, r.Headers = nil, nil, nil
	return err
}

// A recordSheet holds some of a transaction's records, and is used again for the next.
type recordSheet [256]kgo.Record

// commitRolling is the source's committer. After a passing abort the outputs are still pending, and the source calls
// again; no handler runs twice.
func (t *transaction) commitRolling(ctx context.Context, books *ledger.Books) error {
	if t.dead {
		return host.ErrClosed
	}
	defer t.host.Wait()()
	err := t.pending.Commit(books, func(drafts iter.Seq[*draft]) error { return t.roll(ctx, drafts, books) })
	if err == nil {
		t.abortingSince = time.Time{}
		return nil
	}
	if errors.Is(err, errAborted) && passing(err) && !stream.IsPermanent(err) {
		if t.abortingSince.IsZero() || errors.Is(err, errNoGroup) {
			t.abortingSince = time.Now()
		}
		if time.Since(t.abortingSince) < abortTimeouts*t.timeout {
			return err
		}
		err = fmt.Errorf("sink: every transaction for %v was aborted; if they outlast the Timeout of %v, raise it: %w",
			abortTimeouts*t.timeout, t.timeout, err)
	}
	t.dead = true
	t.pending.Close()
	t.host.Fail(err)
	return host.ErrClosed
}

// roll makes one attempt at a transaction.
func (t *transaction) roll(ctx context.Context, drafts iter.Seq[*draft], books *ledger.Books) error {
	if t.spent {
		t.client.Load().Shut(ctx)
		if err := t.connect(ctx); err != nil {
			return fmt.Errorf("%w: making a new producer: %w", errAborted, err)
		}
		t.spent = false
	}
	if err := t.start(); err != nil {
		return err
	}
	// The session would commit after a failed produce.
	if err := t.produce(ctx, drafts); err != nil {
		return t.abortFor(ctx, err)
	}
	err := t.commit(ctx, books)
	t.spent = errors.Is(err, errTimedOut)
	return err
}

func (t *transaction) produce(ctx context.Context, drafts iter.Seq[*draft]) error {
	var sheets []*recordSheet
	err := kafka.ProduceAll(ctx, t.client.Load().Client, func(yield func(*kgo.Record) bool) {
		var free []kgo.Record
		for d := range drafts {
			if len(free) == 0 {
				sheet, _ := t.records.Get().(*recordSheet)
				if sheet == nil {
					sheet = new(recordSheet)
				}
				sheets, free = append(sheets, sheet), sheet[:]
			}
			r := &free[0]
			r.Topic, r.Key, r.Value, r.Headers, free = d.target.topic, d.key, d.value, d.headers, free[1:]
			if !yield(r) {
				return
			}
		}
	})
	if err != nil {
		return err // the client may still have some of the records
	}
	for _, sheet := range sheets {
		clear(sheet[:])
		t.records.Put(sheet)
	}
	return nil
}
