package tracing_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/streamtest"
	"github.com/weir/weir/stream/tracing"
)

func ExampleTrace() {
	provider := sdktrace.NewTracerProvider()
	records := streamtest.NewSource(&kgo.Record{Headers: []kgo.RecordHeader{
		{Key: "traceparent", Value: []byte("00-0123456789abcdef0123456789abcdef-0123456789abcdef-01")},
	}}).Stream()

	p := stream.ForEach(records, func(ctx context.Context, _ *kgo.Record) error {
		fmt.Println(trace.SpanContextFromContext(ctx).TraceID()) // the producer's trace
		return nil
	}, tracing.Trace(tracing.Config{Provider: provider}))

	if err := p.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: 0123456789abcdef0123456789abcdef
}
