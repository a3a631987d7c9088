package kafka

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
)

// A Holder is the payload of a run of Kafka records.
type Holder interface {
	Record(i int) *kgo.Record
}

// Record returns the record that a source issued the handle for, or nil.
func Record(source *ack.Handle) *kgo.Record {
	if payload, i := source.Payload(); payload != nil {
		if holder, ok := payload.(Holder); ok {
			return holder.Record(i)
		}
	}
	return nil
}

// Sole returns the handle of the one source record behind a value, or nil if there are several or none.
func Sole(h *ack.Handle) (sole *ack.Handle) {
	if payload, _ := h.Payload(); payload != nil {
		return h
	}
	for source := range h.Sources() {
		if sole != nil && source != sole {
			return nil
		}
		sole = source
	}
	return sole
}

// HeaderOverhead is what a header takes in memory beyond its bytes, which can be none.
const HeaderOverhead = 40

// Footprint returns the memory that a record's key, value and headers take.
func Footprint(r *kgo.Record) int { return Size(r) + HeaderOverhead*len(r.Headers) }

// Size returns the bytes of a record's key, value and headers.
func Size(r *kgo.Record) int {
	size := len(r.Key) + len(r.Value)
	for i := range r.Headers {
		size += len(r.Headers[i].Key) + len(r.Headers[i].Value)
	}
	return size
}
