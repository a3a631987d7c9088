package sink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

// An encoder fills in the key, value and headers of a value's record.
type encoder[T any] func(context.Context, T, *kgo.Record) error

func newSink[T any](role string, config config, encode encoder[T]) stream.Sink[T] {
	name := role + ":" + config.topic
	return stream.NewSink(stream.SinkSpec[T]{
		Name: name, Retries: true,
		Prepare: func(ctx context.Context, _ stream.Traits) (func(context.Context) (stream.Writer[T], error), error) {
			w := &writer[T]{host: host.From(ctx), encode: encode, target: target{topic: config.topic}}
			w.confirm = w.confirmed
			w.tracer, w.letters = host.Shared[kafka.Tracer](w.host), role == deadLetterRole
			return w.open, w.prepare(name, role, config)
		},
	})
}

// A writer is a Kafka sink in one run.
type writer[T any] struct {
	host     *host.Host
	encode   encoder[T]
	target   target
	producer *producer
	txn      *transaction // nil outside one
	tracer   *kafka.Tracer
	letters  bool // it writes dead letters
	sheet    *sheet[T]
	used     int
	sheets   sync.Pool
	clock    clock
	confirm  func(*kgo.Record, error) // made once: a method value allocates
}

// An output is a record on its way to the broker. It is also that record's context, which is how the promise finds the
// message without a closure.
type output[T any] struct {
	context.Context
	record  kgo.Record
	message stream.Message[T]
	span    kafka.Span
	sheet   *sheet[T]
}

const sheetSize = 64

// A sheet is some outputs that are used again once all are confirmed.
type sheet[T any] struct {
	outputs [sheetSize]output[T]
	open    atomic.Int32
}

func (w *writer[T]) prepare(name, role string, config config) error {
	switch reads, byPattern := host.Shared[kafka.Shared](w.host).Reads(config.topic); {
	case w.encode == nil:
		return errors.New("the codec is nil; give one such as codec.JSON")
	case config.timeout != nil:
		return errors.New("it has sink.Timeout, which is a transaction's; give it to ExactlyOnce or AllOrNothing")
	case config.conn == nil && (byPattern || reads && role == deadLetterRole):
		return fmt.Errorf("the pipeline reads topic %q, so it would read its own output for ever; change the topic or the source", config.topic)
	}
	if err := kafka.CheckTopic(config.topic); err != nil {
		return err
	}
	if txn := host.Shared[transaction](w.host); txn.id != "" {
		w.txn, w.producer = txn, &txn.producer
		return txn.join(name, &w.target, config)
	}
	w.producer = &producer{targets: []*target{&w.target}}
	return w.producer.prepare(w.host, name, config.conn)
}

func (w *writer[T]) open(ctx context.Context) (stream.Writer[T], error) {
	switch {
	case w.txn == nil:
		return w, w.producer.open(ctx, kgo.NewClient)
	case w.txn.whole:
		return w, nil
	default:
		return &rollingWriter[T]{writer: w}, nil
	}
}

// fill makes r the value's record, which the topic will take.
func (w *writer[T]) fill(ctx context.Context, v T, r *kgo.Record) (span kafka.Span, err error) {
	if err := w.encode(ctx, v, r); err != nil {
		return span, err
	}
	if r.Topic = w.target.topic; w.tracer.Send != nil {
		span = w.tracer.Send(ctx, r, w.letters)
	}
	if err := w.target.check(r); err != nil {
		span.End(nil, err)
		return span, err
	}
	if w.letters {
		w.host.Count(func(n *health.Counts) { n.DeadLetters++ })
	}
	return span, nil
}

func (w *writer[T]) Write(ctx context.Context, m stream.Message[T]) (err error) {
	if w.sheet == nil {
		w.sheet = w.newSheet()
	}
	o := &w.sheet.outputs[w.used]
	o.record = kgo.Record{}
	if o.span, err = w.fill(ctx, m.Value, &o.record); err != nil {
		return err
	}
	if w.txn != nil {
		w.txn.beginWhole()
	}
	o.message, o.record.Context = m, o
	if w.used++; w.used == sheetSize {
		w.sheet, w.used = nil, 0
	}
	o.record.Timestamp = w.clock.now()
	w.producer.client.Load().Produce(o.Context, &o.record, w.confirm)
	return nil
}

func (w *writer[T]) newSheet() *sheet[T] {
	s, _ := w.sheets.Get().(*sheet[T])
	if s == nil {
		s = new(sheet[T])
		// Not a record's context: cancelling that would fail the other records of its batch too. It is set only once, as
		// the client may still look at it after the promise.
		for i := range s.outputs {
			s.outputs[i].Context, s.outputs[i].sheet = w.host.Epoch.Context(), s
		}
	}
	s.open.Store(sheetSize)
	return s
}

// confirmed settles an output's message. A refusal means that its record has gone to the next owner.
func (w *writer[T]) confirmed(r *kgo.Record, err error) {
	o := r.Context.(*output[T])
	o.span.End(r, err)
	if err == nil {
		_ = o.message.Ack()
	} else {
		_ = o.message.Nack(stream.Fatal(w.txn.explain(fmt.Errorf("sink: %w", kafka.WriteError(r, err)))))
	}
	o.message = stream.Message[T]{}
	dropBytes(r)
	if s := o.sheet; s.open.Add(-1) == 0 {
		w.sheets.Put(s)
	}
}

// dropBytes keeps a record from pinning a fetch for as long as the records that were allocated with it live.
func dropBytes(r *kgo.Record) { r.Key, r.Value, r.Headers = nil, nil, nil }

// Trusted implements host.Trusted.
func (*writer[T]) Trusted() {}

// Flush has nothing to do: the client sends what it has without being asked.
func (w *writer[T]) Flush(context.Context) error { return nil }

func (w *writer[T]) Close(ctx context.Context) error {
	if w.txn == nil {
		w.producer.client.Load().Shut(ctx)
	}
	return nil
}
