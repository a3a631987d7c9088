package kafka

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// fenceLimit is how long the coordinator gets, at start, to end what a predecessor left open.
const fenceLimit = 15 * time.Second

// InitProducer fences every earlier producer with the client's transactional id, and aborts what they left open.
func InitProducer(ctx context.Context, client *kgo.Client) error {
	final := func(err error) bool { return Refused(err) && !errors.Is(err, kerr.ConcurrentTransactions) }
	return Persist(ctx, fenceLimit, final, func(ctx context.Context) error {
		_, _, err := client.ProducerID(ctx)
		return err
	})
}

// ProduceAll sends the records with the time of now, and returns the first error. Unless ctx has ended, it has then had
// every answer, so the records can be sent again. ProduceSync would wait out an outage whatever its context.
func ProduceAll(ctx context.Context, client *kgo.Client, records iter.Seq[*kgo.Record]) error {
	var failure atomic.Pointer[error]
	var open atomic.Int64
	answered := make(chan struct{})
	finish := func(n int) {
		if open.Add(-int64(n)) == 0 {
			close(answered)
		}
	}
	promise := func(r *kgo.Record, err error) {
		if err != nil {
			err := WriteError(r, err)
			failure.CompareAndSwap(nil, &err)
		}
		finish(1)
	}
	const unknown = 1 << 30 // stands for the count until all are sent
	open.Store(unknown)
	sent, now := 0, time.Now()
	for r := range records {
		r.Timestamp, r.Context = now, ctx
		client.Produce(ctx, r, promise)
		if sent++; failure.Load() != nil {
			break
		}
	}
	finish(unknown - sent)
	if err := client.Flush(ctx); err != nil {
		return fmt.Errorf("waiting for records to be confirmed: %w", err)
	}
	<-answered
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}

// WriteError names the topic in a record's error.
func WriteError(r *kgo.Record, err error) error {
	return fmt.Errorf("writing to topic %q: %w", r.Topic, err)
}
