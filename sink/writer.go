package sink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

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
			w := &writer[T]{host: host.From(ctx), name: name, encode: encode}
			if encode == nil {
				return nil, errors.New("the codec is nil; give one such as codec.JSON")
			}
			w.host.OnReport(w.pulse.reporter(w.host, name))
			return w.open, w.prepare(role, config)
		},
	})
}

// A writer is a Kafka sink in one run.
type writer[T any] struct {
	host   *host.Host
	name   string
	encode encoder[T]
	conn   kafka.Conn
	target target
	client *kafka.Client
	pulse  pulse
	spare  []output[T]
}

// An output is a record on its way to the broker. It is also that record's context, which is how the promise finds the
// message without a closure.
type output[T any] struct {
	context.Context
	record  kgo.Record
	message stream.Message[T]
}

func (w *writer[T]) prepare(role string, config config) error {
	if err := kafka.CheckTopic(config.topic); err != nil {
		return err
	}
	w.target.topic = config.topic
	shared := host.Shared[kafka.Shared](w.host)
	if w.conn = shared.Conn.ForProducer(); config.conn != nil {
		w.conn.Opts = config.conn
	} else if len(shared.Conn.Opts) == 0 {
		return errors.New("there is no Kafka source to take the connection from; add sink.Conn")
	} else if reads, byPattern := shared.Reads(config.topic); byPattern || reads && role == deadLetterRole {
		return fmt.Errorf("the pipeline reads topic %q, so it would read its own output for ever; change the topic or the source", config.topic)
	}
	_, err := w.conn.Check()
	return err
}

func (w *writer[T]) open(ctx context.Context) (_ stream.Writer[T], err error) {
	if w.target, err = describe(ctx, w.conn, w.target.topic); err != nil {
		return nil, err
	}
	opts := w.conn.Options(w.name, producerDefaults(w.host),
		kgo.ProducerBatchMaxBytes(w.target.batchLimit()), kgo.WithHooks(&w.pulse))
	if w.client, err = kafka.NewClient(kgo.NewClient, opts); err != nil {
		return nil, err
	}
	w.pulse.client.Store(w.client.Client)
	return w, nil
}

func producerDefaults(h *host.Host) []kgo.Opt {
	return []kgo.Opt{
		kgo.ProducerLinger(linger),
		// The bounds for sources that keep no budget.
		kgo.MaxBufferedRecords(int(h.Budget.Records)),
		kgo.MaxBufferedBytes(int(max(h.Budget.Bytes, maxRecordBytes))),
	}
}

const linger = 0

func (w *writer[T]) Write(ctx context.Context, m stream.Message[T]) error {
	if len(w.spare) == 0 {
		w.spare = make([]output[T], 64)
	}
	o := &w.spare[0]
	w.spare = w.spare[1:]
	if err := w.encode(ctx, m.Value, &o.record); err != nil {
		return err
	}
	if err := w.target.check(&o.record); err != nil {
		return err
	}
	// Not the record's context: cancelling that would fail the other records of its batch too.
	o.Context, o.message = w.host.Epoch.Context(), m
	o.record.Topic, o.record.Context = w.target.topic, o
	w.client.Produce(o.Context, &o.record, confirm[T])
	return nil
}

// confirm settles an output's message. A refusal means that its record has gone to the next owner.
func confirm[T any](r *kgo.Record, err error) {
	o := r.Context.(*output[T])
	m := o.message
	o.message, r.Key, r.Value, r.Headers = stream.Message[T]{}, nil, nil, nil // its neighbours may live long
	if err == nil {
		_ = m.Ack()
	} else {
		_ = m.Nack(stream.Fatal(fmt.Errorf("sink: writing to topic %q: %w", r.Topic, err)))
	}
}

// Flush has nothing to do: the client sends what it has without being asked.
func (w *writer[T]) Flush(context.Context) error { return nil }

func (w *writer[T]) Close(ctx context.Context) error {
	w.client.Shut(ctx)
	return nil
}

// A pulse notices when a producer's records are no longer being confirmed.
type pulse struct {
	client  atomic.Pointer[kgo.Client]
	batches atomic.Int64

	mu    sync.Mutex
	seen  int64
	since time.Time
}

// OnProduceBatchWritten implements kgo.HookProduceBatchWritten.
func (p *pulse) OnProduceBatchWritten(kgo.BrokerMetadata, string, int32, kgo.ProduceBatchMetrics) {
	p.batches.Add(1)
}

func (p *pulse) reporter(h *host.Host, name string) func(*health.Snapshot) {
	limit := 5 * time.Second
	if h.MaxAge > 0 {
		limit = min(limit, h.MaxAge/2) // before the wait could be taken for a stall
	}
	return func(s *health.Snapshot) {
		p.mu.Lock()
		defer p.mu.Unlock()
		client, batches := p.client.Load(), p.batches.Load()
		if client == nil || client.BufferedProduceRecords() == 0 || batches != p.seen || p.since.IsZero() {
			p.seen, p.since = batches, time.Now()
		} else if silence := time.Since(p.since); silence > limit {
			s.Conditions = append(s.Conditions, health.Condition{Name: "broker", Detail: fmt.Sprintf(
				"%q has had nothing confirmed for %v, with %d records waiting", name, silence.Round(time.Millisecond), client.BufferedProduceRecords())})
		}
	}
}
