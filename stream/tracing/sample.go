package tracing

import (
	"context"
	"encoding/binary"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/ack"
)

// picks reports whether a record or a batch with no context may begin a trace. Each of its calls gets the same answer.
func (t *tracer) picks(h *ack.Handle) bool { return t.oneIn == 0 || t.hash(h)%t.oneIn == 0 }

func (t *tracer) hash(h *ack.Handle) uint64 { return maphash.Comparable(t.seed, h.Origin()) }

// passesOver reports whether the record is not to be traced, where that is plain without the propagator.
func (t *tracer) passesOver(h *ack.Handle, r *kgo.Record) bool {
	if t.oneIn == 0 || !t.w3c && len(r.Headers) > 0 {
		return false
	}
	for _, header := range slices.Backward(r.Headers) {
		if header.Key == "traceparent" { // of version 0, it ends with the sampled bit
			return len(header.Value) == 55 && strings.IndexByte("02468ace", header.Value[54]) >= 0
		}
	}
	return !t.picks(h)
}

// start starts a span, unless its parent has ruled that out.
func (t *tracer) start(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	if t.oneIn > 0 {
		if parent := trace.SpanContextFromContext(ctx); parent.IsValid() && !parent.IsSampled() {
			ctx = trace.ContextWithSpanContext(ctx, parent) // so that ending it does not end the parent
			return ctx, trace.SpanFromContext(ctx)
		}
	}
	return t.spans.Start(ctx, name, options...)
}

// standIn returns a root for a record or a batch that is not sampled. With none, each span that user code or the next
// service starts would have its own chance to be, as a fragment.
func (t *tracer) standIn(h *ack.Handle) trace.SpanContext {
	var c trace.SpanContextConfig
	id := t.hash(h)
	binary.BigEndian.PutUint64(c.TraceID[:8], id)
	binary.BigEndian.PutUint64(c.TraceID[8:], math.MaxUint64-id>>32) // a sampler by ratio takes the low values
	binary.BigEndian.PutUint64(c.SpanID[:], id|1)
	return trace.NewSpanContext(c)
}

// An untraced is the context of a call that has no span. It finds the record's trace context only if asked for a value.
type untraced struct {
	context.Context
	tracer *tracer
	handle *ack.Handle
	record *kgo.Record
	values atomic.Pointer[context.Context]
}

func (c *untraced) Value(key any) any {
	if c.values.Load() == nil {
		ctx, ok := c.tracer.extract(c.Context, c.record)
		if !ok {
			ctx = trace.ContextWithSpanContext(ctx, c.tracer.standIn(c.handle))
		}
		c.values.CompareAndSwap(nil, &ctx)
	}
	return (*c.values.Load()).Value(key)
}
