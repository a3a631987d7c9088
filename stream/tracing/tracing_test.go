package tracing_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/streamtest"
	"github.com/weir/weir/stream/tracing"
)

const secret = "card 4111"

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

type recorder struct {
	*tracetest.SpanRecorder
	provider *sdk.TracerProvider
	oneIn    uint64
}

func record(opts ...sdk.TracerProviderOption) recorder {
	spans := tracetest.NewSpanRecorder()
	return recorder{SpanRecorder: spans, provider: sdk.NewTracerProvider(append(opts, sdk.WithSpanProcessor(spans))...)}
}

func (r recorder) option() stream.Option {
	return tracing.Trace(tracing.Config{Provider: r.provider, SampleOneIn: r.oneIn})
}

func (r recorder) named(name string) []sdk.ReadOnlySpan {
	return slices.DeleteFunc(r.Ended(), func(s sdk.ReadOnlySpan) bool { return s.Name() != name })
}

func attributes(s sdk.ReadOnlySpan) map[string]any {
	all := map[string]any{}
	for _, a := range s.Attributes() {
		all[string(a.Key)] = a.Value.AsInterface()
	}
	return all
}

func traceID(n int) string { return fmt.Sprintf("%032x", n) }

func header(key, value string) kgo.RecordHeader {
	return kgo.RecordHeader{Key: key, Value: []byte(value)}
}

// traced returns a record of the sampled trace with the given number.
func traced(topic string, n int) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: []byte(secret), Value: []byte(secret), Headers: []kgo.RecordHeader{
		header("tenant", secret), header("traceparent", "00-"+traceID(n)+"-00000000000000aa-01"), header("tracestate", "vendor=1"),
	}}
}

func pass[T any](context.Context, T) error { return nil }

func TestEachAttemptIsASpanOfTheRecordsTrace(t *testing.T) {
	t.Parallel()
	spans := record()
	var seen []trace.SpanContext
	call := func(ctx context.Context, _ *kgo.Record) error {
		if seen = append(seen, trace.SpanContextFromContext(ctx)); len(seen) == 1 {
			return fmt.Errorf("%s: %w", secret, &os.SyscallError{Syscall: secret})
		}
		return nil
	}
	each := stream.Each(call, stream.Name("charge"), stream.Retry(stream.Backoff{Attempts: 2, Min: time.Millisecond}))
	require.NoError(t, stream.To(streamtest.NewSource(traced("orders", 1)).Stream(), each, spans.option()).Run(t.Context()))
	attempts := spans.named("charge orders")
	require.Len(t, attempts, 2)
	for i, span := range attempts {
		require.Equal(t, seen[i], span.SpanContext())
		require.Equal(t, traceID(1)+" 00000000000000aa", span.Parent().TraceID().String()+" "+span.Parent().SpanID().String())
		require.Equal(t, trace.SpanKindConsumer, span.SpanKind())
		require.Empty(t, span.Events())
	}
	want := map[string]any{
		"messaging.system": "kafka", "messaging.operation.name": "charge", "messaging.operation.type": "process",
		"messaging.destination.name": "orders", "messaging.destination.partition.id": "0", "messaging.kafka.offset": int64(0),
	}
	require.Equal(t, want, attributes(attempts[1]))
	require.Equal(t, sdk.Status{}, attempts[1].Status())
	want["error.type"] = "*os.SyscallError"
	require.Equal(t, want, attributes(attempts[0]))
	require.Equal(t, sdk.Status{Code: codes.Error}, attempts[0].Status())
}

func TestARecordWithNoValidContextHasOneWholeTraceOrNone(t *testing.T) {
	t.Parallel()
	testWholeTraces(t, record(sdk.WithSampler(sdk.ParentBased(sdk.TraceIDRatioBased(0.5)))))
	spans := record()
	spans.oneIn = 2
	testWholeTraces(t, spans)
}

func testWholeTraces(t *testing.T, spans recorder) {
	records := make([]*kgo.Record, 200)
	for i := range records {
		if records[i] = (&kgo.Record{Topic: "orders"}); i%2 == 0 {
			records[i].Headers = []kgo.RecordHeader{header("traceparent", "00-\xff")}
		}
	}
	query := func(ctx context.Context, _ *kgo.Record) error {
		_, span := spans.provider.Tracer("user").Start(ctx, "query")
		span.End()
		return nil
	}
	ctx, outer := record().provider.Tracer("main").Start(t.Context(), "main")
	defer outer.End()
	s := stream.Tap(streamtest.NewSource(records...).Stream(), pass)
	require.NoError(t, stream.To(s, stream.EachByKey(4, func(r *kgo.Record) int64 { return r.Offset }, query), spans.option()).Run(ctx))
	traces := map[trace.TraceID][]string{}
	for _, span := range spans.Ended() {
		id := span.SpanContext().TraceID()
		traces[id] = append(traces[id], span.Name())
	}
	require.InDelta(t, 100, len(traces), 60)
	for _, names := range traces {
		require.Equal(t, []string{"tap orders", "query", "each-by-key orders"}, names)
	}
}

func TestABatchLinksToItsMembers(t *testing.T) {
	t.Parallel()
	spans := record()
	records := stream.Tap(streamtest.NewSource(traced("orders", 1), traced("orders", 2), &kgo.Record{Topic: "orders"}).Stream(), pass)
	loaded := stream.Tap(stream.Batch(records, 3, time.Hour), pass, stream.Name("load"))
	require.NoError(t, stream.ForEach(stream.Flatten(loaded), pass, spans.option()).Run(t.Context()))
	load := spans.named("load orders")[0]
	require.False(t, load.Parent().IsValid())
	require.Equal(t, int64(3), attributes(load)["messaging.batch.message_count"])
	var linked []string
	for _, link := range load.Links() {
		linked = append(linked, link.SpanContext.TraceID().String())
	}
	require.Equal(t, []string{traceID(1), traceID(2), spans.named("tap orders")[2].SpanContext().TraceID().String()}, linked)
	require.Len(t, spans.named("each orders"), 3)
	for _, span := range spans.named("each orders") {
		require.Equal(t, load.SpanContext(), span.Parent())
	}
}

func TestAPanicEndsItsSpanAsAnError(t *testing.T) {
	t.Parallel()
	spans := record()
	err := stream.ForEach(stream.FromSlice([]int{1}), func(context.Context, int) error { panic(secret) }, spans.option()).Run(t.Context())
	require.ErrorContains(t, err, secret)
	require.Equal(t, map[string]any{"error.type": "*stream.PanicError"}, attributes(spans.named("each")[0]))
}

func TestACallThatIsCutShortIsNoError(t *testing.T) {
	t.Parallel()
	spans := record()
	var p *stream.Pipeline
	p = stream.ForEach(streamtest.NewSource(traced("orders", 1)).Stream(), func(context.Context, *kgo.Record) error {
		p.Abort()
		return errors.New("cancelled")
	}, spans.option())
	require.ErrorIs(t, p.Run(t.Context()), stream.ErrIncomplete)
	require.Equal(t, sdk.Status{}, spans.named("each orders")[0].Status())
}
