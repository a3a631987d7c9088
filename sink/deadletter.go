package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

const (
	deadLetterRole = "dead-letter"
	// maxReason bounds the error text in a dead letter, so that it adds little to a record near the size limit.
	maxReason = 1024
)

// deadLetterKeys are the headers that end a dead letter of format 1, in order. SmallRye uses the same first four.
var deadLetterKeys = []string{
	"dead-letter-reason", "dead-letter-topic", "dead-letter-partition", "dead-letter-offset",
	"dead-letter-timestamp", "dead-letter-stage", "dead-letter-attempts", "dead-letter-version",
}

// DeadLetter is the failure policy that writes each failed record to the topic: its key, value and headers byte for
// byte, followed by text headers that say where it came from and why it failed. Each record behind a failed batch gets
// a dead letter. A record is acked once its dead letter is confirmed; if that cannot be written, the pipeline stops.
// With tracing on, the trace context headers are those of the failure's span.
func DeadLetter(topic string, opts ...Option) stream.Sink[*stream.Failure] {
	config := newConfig(topic, opts)
	verbatim := config
	verbatim.keepHeader = nil
	return stream.Through(func(failures stream.Stream[*stream.Failure]) stream.Stream[*kgo.Record] {
		written := recent{}
		return stream.FlatMap(failures, func(ctx context.Context, f *stream.Failure) (letters []*kgo.Record, err error) {
			h := ack.FromContext(ctx)
			if h == nil {
				return nil, fmt.Errorf("sink: no Kafka record to write a dead letter for: %w", f)
			}
			written.age()
			for source := range h.Sources() {
				r := kafka.Record(source)
				if r == nil {
					return nil, fmt.Errorf("sink: no Kafka record to write a dead letter for: %w", f)
				}
				if source.Live() && (source == h || written.add(source)) {
					letters = append(letters, letter(r, config.headers(r.Headers), source.Origin(), f))
				}
			}
			return letters, nil
		}, stream.Name(deadLetterRole))
	}, records(deadLetterRole, verbatim))
}

func letter(r *kgo.Record, headers []kgo.RecordHeader, origin ack.Origin, f *stream.Failure) *kgo.Record {
	reason := f.Err.Error()
	values := [...]string{
		strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "?"),
		origin.Topic, strconv.Itoa(int(origin.Partition)), strconv.FormatInt(origin.Offset, 10),
		strconv.FormatInt(r.Timestamp.UnixMilli(), 10), f.Stage, strconv.Itoa(f.Attempts), "1",
	}
	headers = slices.Grow(slices.Clip(headers), len(values))
	text := []byte(strings.Join(values[:], "")) // one allocation for all
	for i, value := range values {
		headers = append(headers, kgo.RecordHeader{Key: deadLetterKeys[i], Value: text[:len(value):len(value)]})
		text = text[len(value):]
	}
	return &kgo.Record{Key: r.Key, Value: r.Value, Headers: headers}
}

// A Letter is a dead letter that has been read back.
type Letter struct {
	// Record is the record that failed: its key, value, headers, timestamp, topic, partition and offset.
	Record   *kgo.Record
	Stage    string
	Attempts int
	Reason   string
}

// ReadLetter takes a record of a dead-letter topic apart. Its error, for any other record, is permanent.
func ReadLetter(r *kgo.Record) (Letter, error) {
	n := len(r.Headers) - len(deadLetterKeys)
	if n < 0 || !slices.EqualFunc(r.Headers[n:], deadLetterKeys, func(h kgo.RecordHeader, key string) bool { return h.Key == key }) {
		return Letter{}, stream.Permanent(errNoLetter)
	}
	ok := true
	text := func(i int) string { return string(r.Headers[n+i].Value) }
	number := func(i, bits int) int64 {
		v, err := strconv.ParseInt(text(i), 10, bits)
		ok = ok && err == nil
		return v
	}
	l := Letter{Reason: text(0), Stage: text(5), Attempts: int(number(6, 32)), Record: &kgo.Record{
		Key: r.Key, Value: r.Value, Headers: r.Headers[:n:n],
		Topic: text(1), Partition: int32(number(2, 32)), Offset: number(3, 64), Timestamp: time.UnixMilli(number(4, 64)),
	}}
	if !ok || text(7) != "1" {
		return Letter{}, stream.Permanent(errNoLetter)
	}
	return l, nil
}

var errNoLetter = errors.New("sink: the record's headers do not end as those of a dead letter of format 1")

// recent remembers the last few thousand records given a dead letter, so that one whose parts fail apart gets only one.
// The record cannot be acked before the part with that letter is.
type recent struct{ now, before map[delivery]bool }

type delivery struct {
	origin ack.Origin
	epoch  *ack.Epoch
	count  int32 // a share group delivers a record again within one epoch
}

// age forgets the oldest. It is called between failures, so a batch of any size is remembered whole.
func (r *recent) age() {
	if r.now == nil || len(r.now) >= 8192 {
		r.now, r.before = map[delivery]bool{}, r.now
	}
}

func (r *recent) add(source *ack.Handle) (isNew bool) {
	d := delivery{source.Origin(), source.Epoch(), kafka.Record(source).DeliveryCount()}
	if r.now[d] || r.before[d] {
		return false
	}
	r.now[d] = true
	return true
}
