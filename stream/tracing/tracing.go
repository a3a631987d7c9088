package tracing

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/stream"
)

const scope = "github.com/weir/weir/stream/tracing"

// A Config sets up tracing. The zero value works.
type Config struct {
	// Provider makes the spans, and so chooses the sampler and the exporter. The default is the global one.
	Provider trace.TracerProvider
	// Propagator reads and writes record headers. The default is W3C Trace Context, whatever the global one is.
	Propagator propagation.TextMapPropagator
	// SampleOneIn, if set, samples records before the Provider is asked, which is several times cheaper for those that
	// are passed over. A record with a trace context then follows its sampled flag, and about one in this many of the
	// others begins a trace. So does a batch, and also if a member is sampled. The Provider can still refuse a span.
	SampleOneIn uint64
}

// Trace is the option, for stream.To or stream.ForEach, that traces a pipeline.
func Trace(config Config) stream.Option {
	return stream.Intercept(func(ctx context.Context, info stream.StageInfo) stream.Interceptor {
		t := host.Shared[tracer](host.From(ctx))
		if t.spans == nil {
			t.init(ctx, config)
		}
		return &stage{tracer: t, StageInfo: info}
	})
}

// A tracer is what the stages of one run share.
type tracer struct {
	spans      trace.Tracer
	propagator propagation.TextMapPropagator
	w3c        bool // the propagator is the default
	fields     []string
	oneIn      uint64
	seed       maphash.Seed
	ambient    bool // the context given to Run has a span
	ledger     *ledger.Ledger
	roots      *roots // apart, so that its cleanups do not keep the run alive
	sends      templates
}

func (t *tracer) init(ctx context.Context, config Config) {
	if config.Provider == nil {
		config.Provider = otel.GetTracerProvider()
	}
	if config.Propagator == nil {
		config.Propagator, t.w3c = propagation.TraceContext{}, true
	}
	t.spans = config.Provider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL))
	t.propagator, t.fields = config.Propagator, config.Propagator.Fields()
	t.oneIn, t.seed, t.roots = config.SampleOneIn, maphash.MakeSeed(), new(roots)
	h := host.From(ctx)
	t.ambient, t.ledger = trace.SpanContextFromContext(ctx).IsValid(), ledger.Of(h)
	host.Shared[kafka.Tracer](h).Send = t.send
}

// end ends a span. An error's text stays out of it, since user code may quote a payload there.
func end(span trace.Span, err error) {
	if err != nil && span.IsRecording() {
		for inner := errors.Unwrap(err); inner != nil; inner = errors.Unwrap(err) {
			err = inner
		}
		span.SetAttributes(semconv.ErrorTypeKey.String(fmt.Sprintf("%T", err)))
		span.SetStatus(codes.Error, "")
	}
	span.End()
}
