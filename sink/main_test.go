package sink_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestMain(m *testing.M) { kafkatest.Main(m) }

// A route is an input topic with a group, an output topic and a dead-letter topic.
type route struct {
	*kafkatest.Cluster
	t                    *testing.T
	from, to, dlq, group string
	conn                 []kgo.Opt
}

// newRoute makes topics of one partition. The settings are for the output and the dead letters.
func newRoute(t *testing.T, c *kafkatest.Cluster, settings ...string) *route {
	return &route{
		Cluster: c, t: t, conn: c.Conn(), group: kafkatest.Name(),
		from: c.Topic(1, "max.message.bytes=20000000"), to: c.Topic(1, settings...), dlq: c.Topic(1, settings...),
	}
}

// put writes copies of the records to the input.
func (r *route) put(records ...*kgo.Record) { r.putWith(kgo.NoCompression(), records...) }

func (r *route) putWith(compression kgo.CompressionCodec, records ...*kgo.Record) {
	var copies []*kgo.Record
	for _, from := range records {
		copies = append(copies, &kgo.Record{Topic: r.from, Key: from.Key, Value: from.Value, Headers: from.Headers, Timestamp: from.Timestamp})
	}
	client := r.NewClient(kgo.ProducerBatchCompression(compression), kgo.ProducerBatchMaxBytes(20_000_000))
	require.NoError(r.t, client.ProduceSync(r.Context(), copies...).FirstErr())
}

func (r *route) config() source.Config {
	return source.Config{Conn: r.conn, Group: r.group, Topics: []string{r.from}, UntilEnd: true, CommitInterval: 20 * time.Millisecond}
}

func (r *route) input() stream.Stream[*kgo.Record] { return source.Kafka(r.config()) }

func (r *route) copy(opts ...stream.Option) error {
	return stream.To(r.input(), sink.Records(r.to), opts...).Run(r.Context())
}

func (r *route) deadLetters(opts ...sink.Option) stream.Option {
	return stream.OnFailure(sink.DeadLetter(r.dlq, opts...))
}

func (r *route) committed() int64 { return r.Committed(r.group, r.from)[0] }

func (r *route) letters() (letters []sink.Letter) {
	for _, record := range r.Read(r.dlq) {
		letter, err := sink.ReadLetter(record)
		require.NoError(r.t, err)
		letters = append(letters, letter)
	}
	return letters
}

func (r *route) letterOffsets() (offsets []int64) {
	for _, letter := range r.letters() {
		offsets = append(offsets, letter.Record.Offset)
	}
	return offsets
}

// contents describes what must survive a copy, and tells nil from empty.
func contents(records ...*kgo.Record) (described []string) {
	text := func(b []byte) string {
		if len(b) > 100 {
			return fmt.Sprintf("%d bytes, checksum %x", len(b), crc32.ChecksumIEEE(b))
		} else if b == nil {
			return "nil"
		}
		return strconv.Quote(string(b))
	}
	for _, r := range records {
		line := text(r.Key) + " " + text(r.Value)
		for _, h := range r.Headers {
			line += " " + h.Key + "=" + text(h.Value)
		}
		described = append(described, line)
	}
	return described
}

func header(key, value string) kgo.RecordHeader {
	return kgo.RecordHeader{Key: key, Value: []byte(value)}
}

// oddRecords returns what real producers write and careless copies get wrong.
func oddRecords() []*kgo.Record {
	return []*kgo.Record{
		{Key: []byte("tombstone")},
		{Key: []byte("empty"), Value: []byte{}},
		{Value: []byte("no key")},
		{Key: []byte{}, Value: []byte("empty key")},
		{Key: []byte{0, 0xff, 0xc3}, Value: []byte{0xfe, 0}},
		{Headers: []kgo.RecordHeader{header("a", "1"), header("a", "2"), {Key: "nil"}, header("empty", ""), header("", "\xff")}},
		{Value: bytes.Repeat([]byte("compressible "), 1000)},
	}
}

func noise(size int) *kgo.Record {
	r := &kgo.Record{Value: make([]byte, size)}
	_, _ = rand.Read(r.Value) // it cannot fail
	return r
}

func numbers(n int) []*kgo.Record { return kafkatest.Numbered("", 0, n, n) }
