// Package sink writes a stream to Kafka.
//
// A sink acks a value once all in-sync replicas have its record, and keeps the order of each key. It connects as the
// pipeline's Kafka source does, unless it is given [Conn]. Its topic must exist at start. An outage is waited out, and
// fails readiness meanwhile.
//
// A record that the topic cannot take, because it is too large or has no key and the topic is compacted, is a
// permanent failure of that record alone. Any other refusal by the broker stops the pipeline under every policy: it
// fails the records that were sent along too, and none of them may be skipped for that.
package sink
