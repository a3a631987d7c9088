package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A Tracer is what tracing leaves for a run's sinks.
type Tracer struct {
	// Send, if set, gives a record that is about to be produced new headers with its trace context. It does not change
	// the old ones, which may be the source record's, and adds nothing after the last of them.
	Send func(ctx context.Context, r *kgo.Record, deadLetter bool) Span
}

// A Span is the sending of one record. It may be nil.
type Span func(confirmed *kgo.Record, err error)

// End ends the span, with the record if the broker has answered for it.
func (s Span) End(confirmed *kgo.Record, err error) {
	if s != nil {
		s(confirmed, err)
	}
}
