package tracing

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/internal/kafka"
)

// A carrier is a record's headers, for a propagator.
type carrier kgo.Record

// Get returns the last value of a repeated key, as Kafka's own client does.
func (c *carrier) Get(key string) string {
	for _, h := range slices.Backward(c.Headers) {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return ""
}

func (c *carrier) Set(key, value string) {
	c.Headers = append(c.Headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
}

func (c *carrier) Keys() (keys []string) {
	for _, h := range c.Headers {
		keys = append(keys, h.Key)
	}
	return keys
}

// extract adds what the record's headers carry to a context that has no span, and reports whether that is a span.
func (t *tracer) extract(ctx context.Context, r *kgo.Record) (context.Context, bool) {
	if len(r.Headers) == 0 {
		return ctx, false
	}
	ctx = t.propagator.Extract(ctx, (*carrier)(r))
	return ctx, trace.SpanContextFromContext(ctx).IsValid()
}

// inject gives the record new headers: the context's, and then the old ones that they do not replace.
func (t *tracer) inject(ctx context.Context, r *kgo.Record) {
	old := r.Headers
	r.Headers = make([]kgo.RecordHeader, 0, len(old)+len(t.fields))
	t.propagator.Inject(ctx, (*carrier)(r))
	for _, h := range old {
		if !slices.Contains(t.fields, h.Key) {
			r.Headers = append(r.Headers, h)
		}
	}
}

// send begins the span of an output, in the context of its sink's call.
func (t *tracer) send(ctx context.Context, r *kgo.Record, deadLetter bool) kafka.Span {
	template := t.sends.get(r.Topic, func() *template {
		return newTemplate(trace.SpanKindProducer, "send", r.Topic, semconv.MessagingOperationTypeSend)
	})
	options, call := template.options, trace.SpanContextFromContext(ctx)
	if deadLetter { // that of a batch's member stays in the member's trace
		own, ok := t.extract(context.Background(), r)
		if ok && trace.SpanContextFromContext(own).TraceID() != call.TraceID() {
			ctx, options = own, append(slices.Clip(options), trace.WithLinks(trace.Link{SpanContext: call}))
		}
	}
	if !trace.SpanContextFromContext(ctx).IsValid() { // no provider is set up
		return nil
	}
	ctx, span := t.start(ctx, template.name, options...)
	t.inject(ctx, r)
	if !span.IsRecording() {
		return nil
	}
	return func(confirmed *kgo.Record, err error) {
		if confirmed != nil && err == nil {
			span.SetAttributes(place(confirmed.Partition, confirmed.Offset)...)
		}
		end(span, err)
	}
}
