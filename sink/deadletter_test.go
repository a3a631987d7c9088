package sink_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func reject[T any](context.Context, T) error { return stream.Permanent(errors.New("rejected")) }

func TestUndecodableRecordsAreKeptByteForByte(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.New(t))
	r.put(append(oddRecords(), numbers(1)...)...)
	require.NoError(t, stream.To(source.Decode(r.input(), codec.JSON[int]()), sink.Topic(r.to, codec.JSON[int](), nil), r.deadLetters()).Run(r.Context()))
	var kept []*kgo.Record
	for i, letter := range r.letters() {
		kept = append(kept, letter.Record)
		require.Equal(t, "decode", letter.Stage)
		require.EqualValues(t, i, letter.Record.Offset)
	}
	require.Equal(t, contents(oddRecords()...), contents(kept...))
	require.Len(t, r.Read(r.to), 1)
	require.EqualValues(t, len(kept)+1, r.committed())
}

// goldenLetter is format 1, which topics hold for longer than any release lives.
func goldenLetter(topic string) *kgo.Record {
	return &kgo.Record{Key: []byte("k"), Value: []byte("v"), Headers: []kgo.RecordHeader{
		header("dead-letter-reason", "of an earlier failure"),
		header("dead-letter-reason", "no funds"),
		header("dead-letter-topic", topic),
		header("dead-letter-partition", "0"),
		header("dead-letter-offset", "1"),
		header("dead-letter-timestamp", "1700000000123"),
		header("dead-letter-stage", "charge"),
		header("dead-letter-attempts", "3"),
		header("dead-letter-version", "1"),
	}}
}

func TestDeadLetterFormat(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.New(t))
	r.from = r.Topic(1, "retention.ms=-1")
	failed := &kgo.Record{
		Key: []byte("k"), Value: []byte("v"), Headers: []kgo.RecordHeader{header("dead-letter-reason", "of an earlier failure")},
		Topic: r.from, Offset: 1, Timestamp: time.UnixMilli(1700000000123),
	}
	r.put(failed, failed)
	r.Commit(r.group, r.from, 0, 1, "")
	charge := stream.Each(func(context.Context, *kgo.Record) error { return errors.New("no funds") },
		stream.Name("charge"), stream.Retry(stream.Backoff{Attempts: 3, Min: time.Millisecond}))
	require.NoError(t, stream.To(r.input(), charge, r.deadLetters()).Run(r.Context()))
	require.Equal(t, contents(goldenLetter(r.from)), contents(r.Read(r.dlq)...))
	letter, err := sink.ReadLetter(goldenLetter(r.from))
	require.NoError(t, err)
	require.Equal(t, sink.Letter{Record: failed, Stage: "charge", Attempts: 3, Reason: "no funds"}, letter)
}

func TestReadLetterRefusesOtherRecords(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*kgo.Record){
		"no headers":      func(r *kgo.Record) { r.Headers = nil },
		"one more":        func(r *kgo.Record) { r.Headers = append(r.Headers, header("a", "")) },
		"a bad offset":    func(r *kgo.Record) { r.Headers[4].Value = []byte("x") },
		"a later version": func(r *kgo.Record) { r.Headers[8].Value = []byte("2") },
	} {
		record := goldenLetter("orders")
		change(record)
		_, err := sink.ReadLetter(record)
		require.True(t, stream.IsPermanent(err), name)
	}
}

func TestLongReasonIsCutToValidTextAndHeadersAreFiltered(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.New(t))
	r.put(&kgo.Record{Headers: []kgo.RecordHeader{header("secret", "1"), header("trace", "2")}})
	fail := func(context.Context, *kgo.Record) error { return errors.New(strings.Repeat("€", 1<<20)) }
	require.NoError(t, stream.ForEach(r.input(), fail, r.deadLetters(sink.KeepHeaders(func(key string) bool { return key == "trace" }))).Run(r.Context()))
	letter := r.letters()[0]
	require.Equal(t, strings.Repeat("€", 341)+"?", letter.Reason)
	require.Equal(t, []string{`nil nil trace="2"`}, contents(letter.Record))
}

func TestEachRecordBehindAFailureGetsOneDeadLetter(t *testing.T) {
	t.Parallel()
	type records = stream.Stream[*kgo.Record]
	triple := func(s records) records {
		return stream.FlatMap(s, func(_ context.Context, r *kgo.Record) ([]*kgo.Record, error) { return []*kgo.Record{r, r, r}, nil })
	}
	inBatches := stream.Through(func(s records) stream.Stream[[]*kgo.Record] { return stream.Batch(s, 4, time.Hour) }, stream.Each(reject[[]*kgo.Record]))
	alone := stream.Each(reject[*kgo.Record])
	for name, failing := range map[string]stream.Sink[*kgo.Record]{
		"batch":             inBatches,
		"fork":              stream.Through(triple, alone),
		"fork into batches": stream.Through(triple, inBatches),
		"broadcast":         stream.Broadcast(alone, alone),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRoute(t, kafkatest.New(t))
			r.put(numbers(10)...)
			require.NoError(t, stream.To(r.input(), failing, r.deadLetters()).Run(r.Context()))
			require.ElementsMatch(t, kafkatest.Span(0, 10), r.letterOffsets())
			require.EqualValues(t, 10, r.committed())
		})
	}
}

func TestUnwritableDeadLetterStopsThePipeline(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.Fake(t))
	r.put(slices.Insert(numbers(5), 2, &kgo.Record{Value: []byte("{")})...)
	r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: r.dlq, Err: kerr.TopicAuthorizationFailed, Count: -1})
	err := stream.To(source.Decode(r.input(), codec.JSON[int]()), stream.Discard[int](), r.deadLetters()).Run(r.Context())
	require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
	require.ErrorContains(t, err, "partition 0 offset 2")
	commit := r.Commits(r.group, r.from)[0]
	require.EqualValues(t, 2, commit.At)
	require.Empty(t, commit.Metadata)
}

func TestValueWithNoRecordCannotBeDeadLettered(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.New(t))
	err := stream.ForEach(stream.FromSlice([]int{1}), reject[int], r.deadLetters(sink.Conn(r.conn...))).Run(r.Context())
	require.ErrorContains(t, err, "no Kafka record")
	require.ErrorContains(t, err, "rejected")
}
