package bench

import (
	"context"
	"math"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/health/prom"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/tracing"
)

const scrapeEvery = 100 * time.Millisecond

func (in input) consumeScraped() contender {
	return in.checked("metrics", func(m *meter, group string) {
		t := in.tally(m)
		p := stream.ForEach(in.source(group), func(_ context.Context, r *kgo.Record) error { t.add(r.Value); return nil })
		registry := prometheus.NewRegistry()
		registry.MustRegister(prom.NewCollector(p))
		handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
		var scraper sync.WaitGroup
		defer scraper.Wait()
		over := make(chan struct{})
		defer close(over)
		scraper.Go(func() {
			for tick := time.Tick(scrapeEvery); ; {
				w := httptest.NewRecorder()
				handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
				assert.Equal(in.b, http.StatusOK, w.Code)
				select {
				case <-tick:
				case <-over:
					return
				}
			}
		})
		in.run(p)
		in.check(t)
		require.EqualValues(in.b, in.records, p.Snapshot().Stages[1].Calls)
	})
}

func (in input) consumeTraced(name string, config tracing.Config) contender {
	return in.checked(name, func(m *meter, group string) {
		t := in.tally(m)
		var last context.Context
		each := func(ctx context.Context, r *kgo.Record) error { last = ctx; t.add(r.Value); return nil }
		in.run(stream.ForEach(in.source(group), each, tracing.Trace(config)))
		in.check(t)
		span := trace.SpanContextFromContext(last)
		require.True(in.b, span.IsValid() && !span.IsSampled())
	})
}

// consumeTracedBare starts and ends a span for each record.
func (in input) consumeTracedBare(provider trace.TracerProvider) contender {
	return in.checked("franz-go-sdk-sampler", func(m *meter, group string) {
		tracer := provider.Tracer("bench")
		in.bare(m, group, func(*kgo.Client, *kgo.Record) {
			_, span := tracer.Start(context.Background(), "process", trace.WithSpanKind(trace.SpanKindConsumer))
			span.End()
		})
	})
}

func BenchmarkObserve(b *testing.B) {
	in := fill(b, cluster(b), usual(3_000_000))
	never := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.NeverSample())))
	compare(b, in.records, 0, in.consumeWeir(), in.consumeScraped(),
		in.consumeTraced("tracing", tracing.Config{Provider: sdktrace.NewTracerProvider(), SampleOneIn: math.MaxUint64}),
		in.consumeTraced("tracing-sdk-sampler", tracing.Config{Provider: never}), in.consumeTracedBare(never))
}
