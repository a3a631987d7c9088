// Package source reads Kafka into a stream.
//
// [Kafka] joins a consumer group and emits records, each with its ack. It commits the offset after the latest record
// acked in sequence, every 5 s and at each revoke and stop, and notes the records finished above that offset in the
// commit's metadata so that the next owner skips them. [Decode] turns the records into your own type, and [Record]
// finds the record again from any stage.
//
// [Share] reads a share group instead: a work queue, in which the broker locks and acknowledges each record by itself.
//
// Records are shared and must not be changed. They alias the buffers that they were fetched in, so copy what you keep.
//
// A wrong address, a refused login, a missing topic or a forbidden group ends Run with an error that names it. An
// outage after a good start is waited out, and fails readiness meanwhile.
package source
