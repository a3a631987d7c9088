// Package tracing traces a pipeline with OpenTelemetry.
//
// Each attempt at a stage's call is a span, and is current in the call's context. Its parent is the trace context in
// the record's headers. A record that has none begins a trace at its first call, and its later calls are children of
// that. The call for a batch begins a trace too, with a link to each member's. A Kafka sink adds a span for the
// sending, and writes its context into the headers of the output or the dead letter.
//
// Spans follow the messaging semantic conventions. They hold no payload, key or header, and of an error only its type.
package tracing
