package source

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

// Decode replaces each record with its decoded value, in order and with its ack. A record that cannot be decoded takes
// the failure path. Decoding does not start a record.
func Decode[T any](records stream.Stream[*kgo.Record], c codec.Codec[T], opts ...stream.Option) stream.Stream[T] {
	var decode func(context.Context, *kgo.Record) (T, error)
	if c != nil {
		decode = func(ctx context.Context, r *kgo.Record) (T, error) { return c.Decode(ctx, r.Value) }
	}
	return stream.Map(records, decode, append([]stream.Option{stream.Name("decode"), stream.Pure()}, opts...)...)
}

// Key returns a record's key, for operators such as stream.MapByKey. Records with no key share the empty one.
func Key(r *kgo.Record) string { return string(r.Key) }

// Record returns the record behind the value that a call's or a message's context is for. It returns nil if the value
// is made of several records, or of none.
func Record(ctx context.Context) *kgo.Record { return kafka.Record(kafka.Sole(ack.FromContext(ctx))) }

// Records returns every record behind the value, such as the members of a batch, in order.
func Records(ctx context.Context) (records []*kgo.Record) {
	seen := map[*kgo.Record]bool{nil: true}
	for source := range ack.FromContext(ctx).Sources() {
		if r := kafka.Record(source); !seen[r] {
			seen[r] = true
			records = append(records, r)
		}
	}
	return records
}

// Last reports whether the record behind the value, or any of those behind a batch, was the last that one poll
// emitted for its partition, and the last that it emitted at all.
func Last(ctx context.Context) (ofPartition, ofPoll bool) {
	for source := range ack.FromContext(ctx).Sources() {
		payload, i := source.Payload()
		if c, ok := payload.(*chunk); ok && i == len(c.records)-1 {
			ofPartition, ofPoll = ofPartition || c.endsPartition, ofPoll || c.endsPoll
		}
	}
	return ofPartition, ofPoll
}
