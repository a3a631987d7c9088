package sink

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"slices"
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

// orderOf tells which outputs must keep their order: those of one key in one topic.
func orderOf(r *kgo.Record) (uint64, bool) {
	return maphash.Bytes(orderSeed, r.Key) ^ 31*maphash.String(orderSeed, r.Topic), r.Key != nil
}

// A rollingWriter is a sink in rolling transactions. To the source, a value is acked once it is pending.
type rollingWriter[T any] struct {
	*writer[T]
	blank []kgo.Record // records are allocated several at a time
}

func (w *rollingWriter[T]) Write(ctx context.Context, m stream.Message[T]) error {
	if len(w.blank) == 0 {
		w.blank = make([]kgo.Record, sheetSize)
	}
	r := &w.blank[0]
	span, err := w.fill(ctx, m.Value, r)
	if err != nil {
		dropBytes(r)
		return err
	}
	w.blank = w.blank[1:]
	span.End(nil, nil)
	w.txn.pending.Add(ctx, r, kafka.Size(r), ack.FromContext(ctx))
	_ = m.Ack() // a refusal means that the record has gone to its next owner
	return nil
}

// commitRolling is the source's committer. After a passing abort the outputs are still pending, and the source calls
// again; no handler runs twice.
func (t *transaction) commitRolling(ctx context.Context, books *ledger.Books) error {
	if t.dead {
		return host.ErrClosed
	}
	defer t.host.Wait()()
	err := t.pending.Commit(books, func(records iter.Seq[*kgo.Record]) error { return t.roll(ctx, records, books) })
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
func (t *transaction) roll(ctx context.Context, records iter.Seq[*kgo.Record], books *ledger.Books) error {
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
	client := t.client.Load().Client
	if changesRecords(client) {
		records = copies(records)
	}
	// The session would commit after a failed produce.
	if err := kafka.ProduceAll(ctx, client, records); err != nil {
		return t.abortFor(ctx, err)
	}
	err := t.commit(ctx, books)
	t.spent = errors.Is(err, errTimedOut)
	return err
}

// changesRecords reports whether the client has a hook that may change what it is given. Such a hook must get copies,
// or it would change a record again at each attempt.
func changesRecords(client *kgo.Client) bool {
	hooks, _ := client.OptValue(kgo.WithHooks).([]kgo.Hook)
	return slices.ContainsFunc(hooks, func(hook kgo.Hook) bool {
		_, intercepts := hook.(kgo.HookProduceRecordBuffered)
		return intercepts
	})
}

func copies(records iter.Seq[*kgo.Record]) iter.Seq[*kgo.Record] {
	return func(yield func(*kgo.Record) bool) {
		for r := range records {
			c := *r
			c.Headers = slices.Clone(r.Headers)
			if !yield(&c) {
				return
			}
		}
	}
}
