package sink

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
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
			w := &writer[T]{host: host.From(ctx), encode: encode, confirm: confirm[T], target: target{topic: config.topic}}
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
	spare    []output[T]
	clock    clock
	confirm  func(*kgo.Record, error) // made once: naming a generic function allocates
}

// An output is a record on its way to the broker. It is also that record's context, which is how the promise finds the
// message without a closure.
type output[T any] struct {
	context.Context
	record  kgo.Record
	message stream.Message[T]
	txn     *transaction
	span    kafka.Span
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
	if w.txn != nil {
		return w, nil
	}
	return w, w.producer.open(ctx, kgo.NewClient)
}

func (w *writer[T]) Write(ctx context.Context, m stream.Message[T]) error {
	if len(w.spare) == 0 {
		w.spare = make([]output[T], 64)
	}
	o := &w.spare[0]
	w.spare = w.spare[1:]
	if err := w.encode(ctx, m.Value, &o.record); err != nil {
		return err
	}
	if o.record.Topic = w.target.topic; w.tracer.Send != nil {
		o.span = w.tracer.Send(ctx, &o.record, w.letters)
	}
	if err := w.target.check(&o.record); err != nil {
		o.span.End(nil, err)
		return err
	}
	if w.letters {
		w.host.Count(func(n *health.Counts) { n.DeadLetters++ })
	}
	if w.txn != nil && w.txn.pending != nil {
		o.span.End(nil, nil)
		w.txn.pending.Add(ctx, &o.record, kafka.Size(&o.record), ack.FromContext(ctx))
		_ = m.Ack() // a refusal means that the output will never be committed
		return nil
	}
	if w.txn != nil {
		w.txn.beginWhole()
	}
	// Not the record's context: cancelling that would fail the other records of its batch too.
	o.Context, o.message, o.txn, o.record.Context = w.host.Epoch.Context(), m, w.txn, o
	o.record.Timestamp = w.clock.now()
	w.producer.client.Load().Produce(o.Context, &o.record, w.confirm)
	return nil
}

// confirm settles an output's message. A refusal means that its record has gone to the next owner.
func confirm[T any](r *kgo.Record, err error) {
	o := r.Context.(*output[T])
	m := o.message
	o.message = stream.Message[T]{}
	o.span.End(r, err)
	if letGo(r); err == nil {
		_ = m.Ack()
	} else {
		_ = m.Nack(stream.Fatal(o.txn.explain(fmt.Errorf("sink: %w", kafka.WriteError(r, err)))))
	}
}

// letGo drops a record's bytes, since the others of its allocation may live long.
func letGo(r *kgo.Record) { r.Key, r.Value, r.Headers = nil, nil, nil }

// Flush has nothing to do: the client sends what it has without being asked.
func (w *writer[T]) Flush(context.Context) error { return nil }

func (w *writer[T]) Close(ctx context.Context) error {
	if w.txn == nil {
		w.producer.client.Load().Shut(ctx)
	}
	return nil
}
