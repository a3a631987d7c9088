package chaos

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

// hostileCap is the memory that a relay may map. It takes in a batch at the limit of 256 MiB, with the buffers that a
// decompressor outgrows on its way there.
const hostileCap = 2 << 30

// A hostileScene is a fake broker with a forged log, and relays under a cap on memory.
type hostileScene struct {
	*kafkatest.Cluster
	topic string
}

func newHostileScene(t *testing.T, log forgedLog) hostileScene {
	c := kafkatest.Fake(t)
	s := hostileScene{c, c.Topic(1)}
	log.serve(c)
	c.CapMemory(hostileCap)
	return s
}

func (s hostileScene) relay() *kafkatest.Relay {
	return s.Relay("-from", s.topic, "-group", "g", "-commit-interval", "100ms")
}

func megabyte() kmsg.Record { return kmsg.Record{Value: make([]byte, 1<<20)} }

func withHeaders(n int) kmsg.Record {
	return kmsg.Record{Key: []byte("k"), Headers: make([]kmsg.Header, n)}
}

func TestUnreadableBatchEndsTheRunAndIsNamed(t *testing.T) {
	t.Parallel()
	plain, gzip := kgo.NoCompression(), kgo.GzipCompression()
	const tooLarge = "MaxDecompressBatchBytes"
	for name, c := range map[string]struct {
		batch forged
		want  string
	}{
		"4 GiB of zstd":                            {zeros(4096, 1), tooLarge},
		"4 GiB of gzip":                            {forge(t, gzip, 1, megabyte()).times(4096), tooLarge},
		"snappy that claims 2 GiB":                 {forged{records: []byte{0xff, 0xff, 0xff, 0xff, 0x07, 0}, codec: kgo.CodecSnappy, count: 1}, tooLarge},
		"30 million empty records":                 {forge(t, gzip, 50, kmsg.Record{}).times(600_000), tooLarge},
		"100 million headers":                      {forge(t, gzip, 1, withHeaders(100_000)).times(1000), tooLarge},
		"zeros that claim to be 2 billion records": {zeros(100, math.MaxInt32), tooLarge},
		"a wrong checksum":                         {forged{records: forge(t, plain, 1, kmsg.Record{}).records, count: 1, damagedSum: true}, "crc"},
		"damaged compression":                      {forged{records: []byte("not gzip at all"), codec: kgo.CodecGzip, count: 1}, "gzip"},
		"an unknown codec":                         {forged{records: []byte("data"), codec: 7, count: 1}, "codec"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newHostileScene(t, forgedLog{batches: []forged{forge(t, plain, 5, kmsg.Record{}), c.batch}})
			r := s.relay()
			require.Equal(t, 1, r.Wait())
			require.Contains(t, r.Stderr(), s.topic+`" partition 0`)
			require.Contains(t, r.Stderr(), c.want)
			require.LessOrEqual(t, s.Committed("g", s.topic)[0], int64(5))
		})
	}
}

func TestUndecodableBatchEndsTheRunAndIsNamed(t *testing.T) {
	t.Parallel()
	plain := kgo.NoCompression()
	good, garbage := forge(t, plain, 5, kmsg.Record{}), func(n int) []byte { return bytes.Repeat([]byte{0xff}, n) }
	aborted, bad := good, forged{records: garbage(20), count: 1}
	aborted.aborted = true
	for name, c := range map[string]struct {
		batches        []forged
		offset, commit int64
	}{
		"first":                {[]forged{bad}, 0, 0},
		"last":                 {[]forged{good, bad}, 5, 5},
		"compressed":           {[]forged{good, pack(t, kgo.GzipCompression(), 1, garbage(20))}, 5, 5},
		"after its 5th record": {[]forged{good, {records: slices.Concat(good.records, garbage(20)), count: 6}}, 10, 10},
		"behind other batches": {[]forged{good, aborted, {count: 5, emptied: true}, bad}, 15, 5},
		"a fetch by itself":    {[]forged{good, {records: garbage(200 << 10), count: 1}, good}, 5, 5},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newHostileScene(t, forgedLog{batches: c.batches})
			r := s.relay()
			require.Equal(t, 1, r.Wait())
			require.Contains(t, r.Stderr(), fmt.Sprintf("topic %q partition 0 offset %d: %v", s.topic, c.offset, kafka.ErrUndecodable))
			require.Equal(t, c.commit, s.Committed("g", s.topic)[0])
		})
	}
}

func TestBatchesThatGiveNoRecordAreNotTakenForUndecodable(t *testing.T) {
	t.Parallel()
	zstd := kgo.ZstdCompression()
	aborted := forge(t, zstd, 5, kmsg.Record{})
	aborted.aborted = true
	for name, batch := range map[string]forged{"aborted": aborted, "emptied": {count: 5, emptied: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The client gets one batch with each fetch, so it reads for as long as the test lasts and delivers nothing.
			log := forgedLog{batches: slices.Repeat([]forged{batch}, 20_000), oneByOne: true, skims: new(atomic.Int64)}
			r := newHostileScene(t, log).relay()
			kafkatest.Eventually(t, "batches have been checked", func() bool { return r.Exited() || log.skims.Load() > 3 })
			require.False(t, r.Exited())
			r.Stop()
		})
	}
}

// fullDecompressor refuses every batch, as a source's does once it has enough for one poll.
type fullDecompressor struct{}

func (fullDecompressor) Decompress([]byte, kgo.CompressionCodecType) ([]byte, error) {
	return nil, io.ErrShortBuffer
}

func TestBatchThatTheDecompressorPutsOffIsNotTakenForUndecodable(t *testing.T) {
	t.Parallel()
	s := newHostileScene(t, forgedLog{batches: []forged{forge(t, kgo.ZstdCompression(), 1, megabyte())}})
	_, err := kafka.Skim(s.Context(), s.NewClient(kgo.WithDecompressor(fullDecompressor{})), kafka.Partition{Topic: s.topic}, 0, 1)
	require.ErrorIs(t, err, io.ErrShortBuffer)
	require.NotErrorIs(t, err, kafka.ErrUndecodable)
}

func TestOddLogIsReadToItsEndInBoundedMemory(t *testing.T) {
	t.Parallel()
	plain, zstd := kgo.NoCompression(), kgo.ZstdCompression()
	many := func(n int, f forged) []forged { return slices.Repeat([]forged{f}, n) }
	boastful := forge(t, plain, 3, kmsg.Record{})
	boastful.claimed = math.MaxInt32
	for name, log := range map[string]forgedLog{
		"small batches of 1 GiB together":     {batches: many(1024, forge(t, zstd, 1, megabyte()))},
		"small batches of 20 million headers": {batches: many(200, forge(t, zstd, 1, withHeaders(100_000)))},
		"a header of 30 MiB":                  {batches: many(3, forge(t, zstd, 1, kmsg.Record{Headers: []kmsg.Header{{Value: make([]byte, 30<<20)}}}))},
		"a count of 2 billion":                {batches: many(3, boastful)},
		"offsets up to the greatest":          {start: math.MaxInt64 - 600, batches: many(2, forge(t, plain, 300, kmsg.Record{}))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newHostileScene(t, log)
			r := s.relay()
			kafkatest.Eventually(t, "all is committed", func() bool { return r.Exited() || s.Committed("g", s.topic)[0] == log.end() })
			t.Logf("the peak is %d MB", r.PeakMemory()/1e6)
			require.Less(t, r.PeakMemory(), int64(300e6))
			r.Stop()
		})
	}
}

// A header takes 2 bytes in the log and 40 in memory.
func TestEmptyHeadersCountAgainstTheBudget(t *testing.T) {
	t.Parallel()
	const headers, budget = 10_000, 8 << 20
	s := newHostileScene(t, forgedLog{batches: slices.Repeat([]forged{forge(t, kgo.ZstdCompression(), 1, withHeaders(headers))}, 200)})
	records := source.Kafka(source.Config{Conn: s.Conn(), Group: "g", Topics: []string{s.topic}})
	hold := stream.Manual(func(stream.Message[*kgo.Record]) {})
	job := kafkatest.Start(t, stream.To(records, hold, stream.Budget(100_000, budget)))
	job.Await("the partition is paused", func(s health.Snapshot) bool {
		require.Less(t, s.InFlight*headers*40, budget)
		return len(s.Partitions) == 1 && s.Partitions[0].Paused
	})
}

func TestShareSourceRefusesABatchThatIsLargeByItsHeaders(t *testing.T) {
	t.Parallel()
	c, group := kafkatest.NewShare(t, 30*time.Second)
	topic := c.Topic(1)
	record := &kgo.Record{Topic: topic, Headers: make([]kgo.RecordHeader, 100_000)}
	require.NoError(t, c.NewClient().ProduceSync(c.Context(), record).FirstErr())
	records := source.Share(source.ShareConfig{Conn: c.Conn(kgo.MaxDecompressBatchBytes(2 << 20)), Group: group, Topics: []string{topic}})
	err := kafkatest.Start(t, stream.To(records, stream.Discard[*kgo.Record](), stream.OnFailure(stream.Ignore(nil)))).Wait()
	require.ErrorContains(t, err, "MaxDecompressBatchBytes")
	require.ErrorContains(t, err, topic)
}

func TestGapMapNeverSkipsWhatItCannotVouchFor(t *testing.T) {
	t.Parallel()
	gaps := func(from, to int64) string {
		text, _ := ack.Position{Offset: 1, Done: []ack.Range{{From: from, To: to}}}.GapMap(4096)
		return text
	}
	good := gaps(3, 6)
	for name, c := range map[string]struct {
		metadata string
		damaged  bool
	}{
		"cut short":                      {good[:len(good)-1], true},
		"with a bit changed":             {strings.Replace(good, ":1:1:", ":1:3:", 1), true},
		"of 30,000 zeros":                {"weir:1:1:" + strings.Repeat("A", 30_000), true},
		"done up to the greatest offset": {gaps(2, math.MaxInt64), false},
	} {
		for _, mode := range []string{"at-least-once", "exactly-once"} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				k := kafkatest.Fake(t)
				from, to := k.Filled(1, 10), k.Topic(1)
				k.Commit("g", from, 0, 1, c.metadata)
				k.CapMemory(hostileCap)
				args := []string{"-from", from, "-to", to, "-group", "g", "-until-end", "-mode", mode}
				if mode == "exactly-once" {
					args = append(args, "-id", "t")
				}
				r := k.Relay(args...)
				if code := r.Wait(); c.damaged && mode == "exactly-once" { // where a replay would be a duplicate
					require.Equal(t, 1, code)
					require.Contains(t, r.Stderr(), ack.ErrGapMap.Error())
					require.Empty(t, k.Read(to))
				} else {
					require.Zero(t, code)
					require.NoError(t, Check(k.Read(from)[1:], k.Read(to), Promise{Once: true, Ordered: true}).Err)
				}
			})
		}
	}
}
