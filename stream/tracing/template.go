package tracing

import (
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"
)

// A template is what the spans of one operation on one topic share. Making it for each would cost more than a span
// that is not sampled.
type template struct {
	topic, name string
	options     []trace.SpanStartOption
}

func newTemplate(kind trace.SpanKind, operation, topic string, attributes ...attribute.KeyValue) *template {
	t := &template{topic: topic, name: operation}
	attributes = append(attributes, semconv.MessagingSystemKafka, semconv.MessagingOperationName(operation))
	if topic != "" {
		t.name, attributes = operation+" "+topic, append(attributes, semconv.MessagingDestinationName(topic))
	}
	t.options = []trace.SpanStartOption{trace.WithSpanKind(kind), trace.WithAttributes(attributes...)}
	return t
}

type templates struct {
	latest  atomic.Pointer[template]
	byTopic sync.Map
}

func (ts *templates) get(topic string, build func() *template) *template {
	if t := ts.latest.Load(); t != nil && t.topic == topic {
		return t
	}
	found, ok := ts.byTopic.Load(topic)
	if !ok {
		found, _ = ts.byTopic.LoadOrStore(topic, build())
	}
	ts.latest.Store(found.(*template))
	return found.(*template)
}
