package sink

import (
	"bytes"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

var (
	errSeveralKeys = errors.New("sink: the value is made of records with different keys; give the sink a key function")
	errNilRecord   = errors.New("sink: the record is nil")
)

// Topic is the sink that encodes each value as a record of the topic. The record's key is key's result, or none if that
// is empty; if key is nil, it is the source record's key. The record carries the source record's headers, unless the
// value is made of several records. An error in encoding takes the failure path.
func Topic[T any](topic string, c codec.Codec[T], key func(T) string, opts ...Option) stream.Sink[T] {
	config := newConfig(topic, opts)
	if c == nil {
		return newSink[T]("sink", config, nil)
	}
	return newSink("sink", config, func(ctx context.Context, v T, r *kgo.Record) (err error) {
		h := ack.FromContext(ctx)
		if source := kafka.Record(kafka.Sole(h)); source != nil {
			r.Key, r.Headers = source.Key, config.headers(source.Headers)
		} else if key == nil {
			if r.Key, err = commonKey(h); err != nil {
				return err
			}
		}
		if key != nil {
			if r.Key = []byte(key(v)); len(r.Key) == 0 {
				r.Key = nil
			}
		}
		r.Value, err = c.Encode(ctx, v)
		return err
	})
}

// commonKey returns the key that all the records behind a value share.
func commonKey(h *ack.Handle) ([]byte, error) {
	var first *kgo.Record
	for source := range h.Sources() {
		if r := kafka.Record(source); first == nil {
			first = r
		} else if r != nil && !bytes.Equal(r.Key, first.Key) {
			return nil, stream.Fatal(errSeveralKeys)
		}
	}
	if first == nil {
		return nil, nil
	}
	return first.Key, nil
}

// Records is the sink that writes each record's key, value and headers to the topic, as a new record with the time of
// writing. It does not change the record that it is given.
func Records(topic string, opts ...Option) stream.Sink[*kgo.Record] {
	return records("sink", newConfig(topic, opts))
}

func records(role string, config config) stream.Sink[*kgo.Record] {
	return newSink(role, config, func(_ context.Context, from *kgo.Record, r *kgo.Record) error {
		if from == nil {
			return stream.Permanent(errNilRecord)
		}
		r.Key, r.Value, r.Headers = from.Key, from.Value, config.headers(from.Headers)
		return nil
	})
}
