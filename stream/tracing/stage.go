package tracing

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

// maxLinks is the default of the SDK's own limit.
const maxLinks = 128

// A stage makes the spans of one stage's calls.
type stage struct {
	*tracer
	stream.StageInfo
	templates templates
}

func (s *stage) Begin(ctx context.Context) context.Context {
	whole := ack.FromContext(ctx).Whole()
	if r := kafka.Record(whole); r != nil {
		ctx = s.withoutSpan(ctx)
		if s.passesOver(whole, r) {
			return &untraced{Context: ctx, tracer: s.tracer, handle: whole, record: r}
		}
		return s.beginRecord(ctx, whole, r)
	}
	if whole.Weight() > 1 {
		return s.beginBatch(s.withoutSpan(ctx), whole)
	}
	ctx, _ = s.spans.Start(ctx, s.Name)
	return ctx
}

func (s *stage) End(ctx context.Context, err error) {
	if _, ok := ctx.(*untraced); ok {
		return
	}
	if err != nil && ctx.Err() != nil { // cut short, which is no failure
		err = nil
	}
	end(trace.SpanFromContext(ctx), err)
}

// withoutSpan hides a span that was current when Run was called: records are not its work.
func (t *tracer) withoutSpan(ctx context.Context) context.Context {
	if t.ambient {
		return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	}
	return ctx
}

func (s *stage) beginRecord(ctx context.Context, h *ack.Handle, r *kgo.Record) context.Context {
	ctx, continued := s.extract(ctx, r)
	if !continued {
		if root := s.roots.find(h); root != nil {
			ctx, continued = trace.ContextWithSpanContext(ctx, root.span), true
		} else if !s.First || !s.picks(h) {
			return trace.ContextWithSpanContext(ctx, s.standIn(h))
		}
	}
	t := s.template(r.Topic)
	ctx, span := s.start(ctx, t.name, t.options...)
	if span.IsRecording() {
		span.SetAttributes(place(r.Partition, r.Offset)...)
		if !continued {
			s.roots.keep(h, span.SpanContext(), r.Topic)
		}
	}
	return ctx
}

func (s *stage) beginBatch(ctx context.Context, h *ack.Handle) context.Context {
	root := s.roots.find(h)
	options := []trace.SpanStartOption{trace.WithAttributes(semconv.MessagingBatchMessageCount(h.Weight()))}
	var topic string
	if root != nil {
		ctx, topic = trace.ContextWithSpanContext(ctx, root.span), root.topic
	} else {
		links := s.links(h)
		options, topic = append(options, trace.WithLinks(links...)), commonTopic(h)
		if !s.picks(h) && !slices.ContainsFunc(links, func(l trace.Link) bool { return l.SpanContext.IsSampled() }) {
			ctx = trace.ContextWithSpanContext(ctx, s.standIn(h))
		}
	}
	t := s.template(topic)
	ctx, span := s.start(ctx, t.name, append(options, t.options...)...)
	if root == nil {
		s.roots.keep(h, span.SpanContext(), topic)
	}
	return ctx
}

// commonTopic returns the topic of a batch's records, or "" if they have several or are not Kafka's.
func commonTopic(batch *ack.Handle) string {
	topic := batch.Origin().Topic
	for member := range batch.Sources() {
		if r := kafka.Record(member); r == nil || r.Topic != topic {
			return ""
		}
	}
	return topic
}

// links returns links to the traces of a batch's records.
func (s *stage) links(batch *ack.Handle) (links []trace.Link) {
	var previous *ack.Handle
	for member := range batch.Sources() {
		r := kafka.Record(member)
		if r == nil || member == previous || s.passesOver(member, r) {
			continue
		}
		previous = member
		ctx, ok := s.extract(context.Background(), r)
		to := trace.SpanContextFromContext(ctx)
		if root := s.roots.find(member); !ok && root != nil {
			to = root.span
		}
		if to.IsValid() {
			links = append(links, trace.Link{SpanContext: to, Attributes: append(place(r.Partition, r.Offset), semconv.MessagingDestinationName(r.Topic))})
		}
		if len(links) == maxLinks {
			break
		}
	}
	return links
}

func (s *stage) template(topic string) *template {
	return s.templates.get(topic, func() *template {
		attributes := []attribute.KeyValue{semconv.MessagingOperationTypeProcess}
		if s.ledger.Group != "" {
			attributes = append(attributes, semconv.MessagingConsumerGroupName(s.ledger.Group))
		}
		return newTemplate(trace.SpanKindConsumer, s.Name, topic, attributes...)
	})
}

func place(partition int32, offset int64) []attribute.KeyValue {
	return []attribute.KeyValue{
		semconv.MessagingDestinationPartitionID(strconv.Itoa(int(partition))), semconv.MessagingKafkaOffsetKey.Int64(offset),
	}
}
