package tracing_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/tracing"
)

// twoTraces returns a source of two records, of traces 1 and 2.
func twoTraces(c *kafkatest.Cluster, group string) (string, stream.Stream[*kgo.Record]) {
	topic := c.Topic(1)
	c.Produce(traced(topic, 1), traced(topic, 2))
	return topic, source.Kafka(source.Config{Conn: c.Conn(), Group: group, Topics: []string{topic}, UntilEnd: true})
}

func sentBy(span sdk.ReadOnlySpan, n int) []kgo.RecordHeader {
	parent := fmt.Sprintf("00-%s-%s-01", traceID(n), span.SpanContext().SpanID())
	return []kgo.RecordHeader{header("tracestate", "vendor=1"), header("traceparent", parent), header("tenant", secret)}
}

func TestOutputsAndDeadLettersCarryTheTraceOn(t *testing.T) {
	t.Parallel()
	for _, once := range []bool{false, true} {
		t.Run(fmt.Sprint("exactly once: ", once), func(t *testing.T) {
			t.Parallel()
			c, spans, group := kafkatest.New(t), record(), kafkatest.Name()
			from, records := twoTraces(c, group)
			out, letters := c.Topic(1), c.Topic(1)
			var first *kgo.Record
			checked := stream.Tap(records, func(_ context.Context, r *kgo.Record) error {
				if r.Offset == 1 {
					return errors.New(secret)
				}
				first = r
				return nil
			})
			to := sink.Records(out)
			if once {
				to = sink.ExactlyOnce(group, to)
			}
			require.NoError(t, stream.To(checked, to, stream.OnFailure(sink.DeadLetter(letters)), spans.option()).Run(t.Context()))

			send := spans.named("send " + out)[0]
			require.Equal(t, trace.SpanKindProducer, send.SpanKind())
			require.Equal(t, !once, attributes(send)["messaging.kafka.offset"] == int64(0))
			require.ElementsMatch(t, sentBy(send, 1), c.Read(out)[0].Headers)
			require.Equal(t, traced(from, 1).Headers, first.Headers, "the source record is not changed")
			letter, err := sink.ReadLetter(c.Read(letters)[0])
			require.NoError(t, err)
			require.ElementsMatch(t, sentBy(spans.named("send " + letters)[0], 2), letter.Record.Headers)
			require.Equal(t, group, attributes(spans.named("tap " + from)[0])["messaging.consumer.group.name"])
			require.Len(t, spans.Ended(), len(spans.Started()))
			for _, span := range spans.Ended() {
				require.NotContains(t, fmt.Sprint(span.Name(), attributes(span), span.Status(), span.Events()), secret)
			}
		})
	}
}

func TestTheDeadLettersOfABatchStayInTheirOwnTraces(t *testing.T) {
	t.Parallel()
	c, spans := kafkatest.New(t), record()
	from, records := twoTraces(c, kafkatest.Name())
	letters, fail := c.Topic(1), func(context.Context, []*kgo.Record) error { return errors.New(secret) }
	require.NoError(t, stream.ForEach(stream.Batch(records, 2, time.Hour), fail, stream.OnFailure(sink.DeadLetter(letters)), spans.option()).Run(t.Context()))
	written := c.Read(letters)
	require.Len(t, written, 2)
	for i, send := range spans.named("send " + letters) {
		require.Subset(t, written[i].Headers, sentBy(send, i+1))
		require.Equal(t, spans.named("each " + from)[0].SpanContext().TraceID(), send.Links()[0].SpanContext.TraceID())
	}
}

func TestWithNoProviderHeadersPassThrough(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	from, records := twoTraces(c, kafkatest.Name())
	c.Produce(&kgo.Record{Topic: from})
	out := c.Topic(1)
	require.NoError(t, stream.To(records, sink.Records(out), tracing.Trace(tracing.Config{})).Run(t.Context()))
	written := c.Read(out)
	require.ElementsMatch(t, traced(from, 1).Headers, written[0].Headers)
	require.Empty(t, written[2].Headers)
}

func TestSampleOneInFollowsTheFlagAndPassesEveryContextOn(t *testing.T) {
	t.Parallel()
	c, spans := kafkatest.New(t), record(sdk.WithSampler(sdk.AlwaysSample()))
	spans.oneIn = math.MaxUint64
	from, records := twoTraces(c, kafkatest.Name())
	unsampled := []kgo.RecordHeader{header("traceparent", "00-"+traceID(3)+"-00000000000000aa-00")}
	c.Produce(&kgo.Record{Topic: from, Headers: unsampled}, &kgo.Record{Topic: from})
	out := c.Topic(1)
	batches := stream.Through(func(s stream.Stream[*kgo.Record]) stream.Stream[[]*kgo.Record] { return stream.Batch(s, 2, time.Hour) }, stream.Each(pass[[]*kgo.Record]))
	require.NoError(t, stream.To(records, stream.Broadcast(sink.Records(out), batches), spans.option()).Run(t.Context()))
	require.Len(t, spans.named("send "+out), 2)
	require.Len(t, spans.named("each "+from), 1, "only the first batch has a sampled member")
	require.Len(t, spans.Started(), 5)
	written := c.Read(out)
	require.Equal(t, unsampled, written[2].Headers)
	require.Regexp(t, "^00-[0-9a-f]{32}-[0-9a-f]{16}-00$", string(written[3].Headers[0].Value))
}
