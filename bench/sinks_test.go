package bench

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

// BenchmarkTopic decodes each value as text, and encodes it again.
func BenchmarkTopic(b *testing.B) {
	in := fill(b, cluster(b), usual(1_000_000))
	compare(b, in.records, 0,
		in.rewriteBare(func(from, to *kgo.Record) { text := string(from.Value); to.Value = []byte(text) }),
		in.writing("weir", func(m *meter, group, to string) {
			texts := source.Decode(in.source(group), codec.String())
			in.run(stream.To(texts, sink.Topic(to, codec.String(), nil)))
			m.stop()
		}))
}

// BenchmarkDeadLetter has every record fail for good. By hand, its letter gets the same headers, and it is logged too.
func BenchmarkDeadLetter(b *testing.B) {
	in, bad := fill(b, cluster(b), usual(300_000)), stream.Permanent(errors.New("bad record"))
	quiet := slog.New(slog.DiscardHandler)
	compare(b, in.records, 0,
		in.rewriteBare(func(from, to *kgo.Record) {
			quiet.Warn("a record failed", "topic", from.Topic, "partition", from.Partition, "offset", from.Offset)
			to.Headers = []kgo.RecordHeader{
				{Key: "dead-letter-reason", Value: []byte(bad.Error())},
				{Key: "dead-letter-topic", Value: []byte(from.Topic)},
				{Key: "dead-letter-partition", Value: strconv.AppendInt(nil, int64(from.Partition), 10)},
				{Key: "dead-letter-offset", Value: strconv.AppendInt(nil, from.Offset, 10)},
				{Key: "dead-letter-timestamp", Value: strconv.AppendInt(nil, from.Timestamp.UnixMilli(), 10)},
				{Key: "dead-letter-stage", Value: []byte("each")},
				{Key: "dead-letter-attempts", Value: []byte("1")},
				{Key: "dead-letter-version", Value: []byte("1")},
			}
		}),
		in.writing("weir", func(m *meter, group, to string) {
			fail := func(context.Context, *kgo.Record) error { return bad }
			in.run(stream.ForEach(in.source(group), fail, stream.OnFailure(sink.DeadLetter(to)), stream.Logger(quiet)))
			m.stop()
		}))
}

// BenchmarkAllOrNothing writes the whole input as one transaction.
func BenchmarkAllOrNothing(b *testing.B) {
	in := fill(b, cluster(b), usual(1_000_000))
	whole := func(s stream.Sink[*kgo.Record]) stream.Sink[*kgo.Record] {
		return sink.AllOrNothing(kafkatest.Name(), s)
	}
	compare(b, in.records, 0, in.transactBare(longWait), in.relayWeir("weir", whole))
}

// rewriteBare copies each record with franz-go alone, after change has seen it.
func (in input) rewriteBare(change func(from, to *kgo.Record)) contender {
	return in.writing("franz-go", func(m *meter, group, to string) {
		var failed atomic.Int64
		confirm := counting(&failed)
		in.bare(m, group, func(client *kgo.Client, r *kgo.Record) {
			out := &kgo.Record{Topic: to, Key: r.Key, Value: r.Value, Headers: r.Headers}
			if change != nil {
				change(r, out)
			}
			client.Produce(context.Background(), out, confirm)
		})
		require.Zero(in.b, failed.Load())
	})
}
