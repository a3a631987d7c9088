package sink_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func TestRecordsAreCopiedByteForByte(t *testing.T) {
	t.Parallel()
	for name, compression := range map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, records := newRoute(t, kafkatest.New(t)), oddRecords()
			records[0].Timestamp = time.Now().Add(-time.Hour)
			r.putWith(compression, records...)
			require.NoError(t, r.copy())
			copied := r.Read(r.to)
			require.Equal(t, contents(records...), contents(copied...))
			require.WithinDuration(t, time.Now(), copied[0].Timestamp, 30*time.Minute, "the copy has the time of writing")
			require.EqualValues(t, len(records), r.committed())
		})
	}
}

func TestTombstonesSurviveACodec(t *testing.T) {
	t.Parallel()
	r, nullable := newRoute(t, kafkatest.New(t)), codec.Nullable(codec.String())
	r.put(oddRecords()...)
	require.NoError(t, stream.To(source.Decode(r.input(), nullable), sink.Topic(r.to, nullable, nil)).Run(r.Context()))
	require.Equal(t, contents(oddRecords()...), contents(r.Read(r.to)...))
}

func TestKeyFunctionReplacesTheKeyAndKeepHeadersFilters(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.New(t))
	headers := []kgo.RecordHeader{header("trace", "1"), header("secret", "2"), header("trace", "3")}
	r.put(&kgo.Record{Key: []byte("old"), Value: []byte("v"), Headers: headers}, &kgo.Record{Key: []byte("old"), Value: []byte{}})
	to := sink.Topic(r.to, codec.String(), strings.ToUpper, sink.KeepHeaders(func(key string) bool { return key == "trace" }))
	require.NoError(t, stream.To(source.Decode(r.input(), codec.String()), to).Run(r.Context()))
	require.Equal(t, []string{`"V" "v" trace="1" trace="3"`, `nil ""`}, contents(r.Read(r.to)...))
}

func TestBatchKeepsACommonKeyAndNoHeaders(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.New(t))
	for i, key := range []string{"a", "a", "a", "b"} {
		r.put(&kgo.Record{Key: []byte(key), Value: []byte(strconv.Itoa(i)), Headers: []kgo.RecordHeader{header("h", "1")}})
	}
	pairs := stream.Batch(source.Decode(r.input(), codec.JSON[int]()), 2, time.Hour)
	err := stream.To(pairs, sink.Topic(r.to, codec.JSON[[]int](), nil), r.deadLetters()).Run(r.Context())
	require.ErrorContains(t, err, "give the sink a key function")
	require.Equal(t, []string{`"a" "[0,1]"`}, contents(r.Read(r.to)...))
	require.EqualValues(t, 2, r.committed())
}

func TestEachKeyKeepsItsOrderThroughLostReplies(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	proxy, to := c.Proxy(), c.Topic(4)
	trap := proxy.Drop(kafkatest.Reply, kmsg.Produce, 3)
	out := sink.Topic(to, codec.JSON[int64](), func(n int64) string { return strconv.FormatInt(n%10, 10) }, sink.Conn(proxy.Conn()...))
	require.NoError(t, stream.To(stream.FromSlice(kafkatest.Span(0, 5000)), out).Run(c.Context()))
	require.Equal(t, 3, trap.Caught())
	written, seen := c.Read(to), map[string]int{}
	require.Len(t, written, 5000)
	for _, r := range written {
		require.Equal(t, strconv.Itoa(10*seen[string(r.Key)]+int(r.Key[0]-'0')), string(r.Value))
		seen[string(r.Key)]++
	}
}

func TestRecordIsAckedOnlyOnceConfirmedHoweverLateThatIs(t *testing.T) {
	t.Parallel()
	for _, deadLetter := range []bool{false, true} {
		r := newRoute(t, kafkatest.New(t))
		r.put(numbers(3)...)
		proxy := r.Proxy()
		trap, conn := proxy.Hold(kafkatest.Reply, kmsg.Produce, kafkatest.Every), sink.Conn(proxy.Conn()...)
		const maxAge = time.Second
		p := stream.To(r.input(), sink.Records(r.to, conn), stream.MaxAge(maxAge))
		if deadLetter {
			p = stream.ForEach(r.input(), reject[*kgo.Record], r.deadLetters(conn), stream.MaxAge(maxAge))
		}
		job := kafkatest.Start(t, p)
		trap.Await(1)
		job.Await("the records have waited past the max age", func(s health.Snapshot) bool {
			require.NoError(t, health.Live(s))
			return s.InFlight == 3 && s.Partitions[0].OldestAge > 2*maxAge && health.Ready(s) != nil
		})
		require.Zero(t, r.committed())
		trap.Release()
		require.NoError(t, job.Wait())
		require.EqualValues(t, 3, r.committed())
		require.Len(t, append(r.Read(r.to), r.Read(r.dlq)...), 3)
	}
}

func TestStopDuringAnOutageLeavesUnconfirmedRecords(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.New(t))
	r.put(numbers(3)...)
	proxy := r.Proxy()
	trap := proxy.Hold(kafkatest.Request, kmsg.Produce, kafkatest.Every)
	job := kafkatest.Start(t, stream.To(r.input(), sink.Records(r.to, sink.Conn(proxy.Conn()...)), r.deadLetters(), stream.Drain(100*time.Millisecond)))
	trap.Await(1)
	job.Cancel()
	require.ErrorIs(t, job.Wait(), stream.ErrIncomplete)
	require.Zero(t, r.committed())
	require.Empty(t, r.letters())
}

func TestConnectionsCutBeforeTheFirstWriteAreWaitedOut(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.New(t))
	r.put(numbers(1)...)
	proxy := r.Proxy()
	var trap *kafkatest.Trap
	records := stream.Map(r.input(), func(_ context.Context, record *kgo.Record) (*kgo.Record, error) {
		trap = proxy.Drop(kafkatest.Request, kmsg.ApiVersions, 3)
		return record, nil
	})
	require.NoError(t, stream.To(records, sink.Records(r.to, sink.Conn(proxy.Conn()...))).Run(r.Context()))
	require.Equal(t, 3, trap.Caught())
	require.Equal(t, contents(numbers(1)...), contents(r.Read(r.to)...))
}

func TestKeylessRecordForACompactedTopicFailsAlone(t *testing.T) {
	t.Parallel()
	r, records := newRoute(t, kafkatest.New(t), "cleanup.policy=compact"), numbers(5)
	records[2].Key, records[3].Key = nil, []byte{}
	r.put(records...)
	var failures kafkatest.Journal[*stream.Failure]
	require.NoError(t, r.copy(stream.OnFailure(stream.Ignore(failures.Add))))
	require.Equal(t, 1, failures.Len())
	require.ErrorIs(t, failures.All()[0], kerr.InvalidRecord)
	require.Equal(t, contents(slices.Delete(records, 2, 3)...), contents(r.Read(r.to)...))
}

func TestRefusalByTheBrokerStopsUnderEveryPolicy(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.Fake(t))
	r.put(numbers(5)...)
	r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: r.to, Err: kerr.InvalidRecord})
	err := r.copy(r.deadLetters())
	require.ErrorIs(t, err, kerr.InvalidRecord)
	require.ErrorContains(t, err, r.to)
	require.Empty(t, r.letters())
	require.Zero(t, r.committed())
	require.NoError(t, r.copy())
	written := r.Read(r.to)
	require.Equal(t, contents(numbers(5)...), contents(written[len(written)-5:]...))
}

func TestEncodingErrorTakesTheFailurePath(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.New(t))
	r.put(numbers(3)...)
	inverses := stream.Map(source.Decode(r.input(), codec.JSON[float64]()), func(_ context.Context, n float64) (float64, error) { return 1 / n, nil })
	require.NoError(t, stream.To(inverses, sink.Topic(r.to, codec.JSON[float64](), nil), r.deadLetters()).Run(r.Context()))
	require.Equal(t, []int64{0}, r.letterOffsets())
	require.Equal(t, []string{`"0-1" "1"`, `"0-2" "0.5"`}, contents(r.Read(r.to)...))
}
