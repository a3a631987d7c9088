// Package stream runs typed pipelines that carry each record's ack from the source to the sink.
//
// A pipeline is a source, some operators and a sink. Composing them starts nothing: [Pipeline.Run] checks the
// configuration, does the work, and returns once its goroutines have ended. A [Stream] is a recipe, so each use of it,
// and each run, opens its source anew.
//
// # Acks
//
// Your functions see values. A record is acked when the sink has finished with all that was made from it, or when an
// operator filters it out. To settle values yourself, take them as [Message] values from [Manual] or [ToChan].
//
// # Order and concurrency
//
// Operators call your function for one value at a time, in order, unless their comment says otherwise. Such operators
// share a goroutine and pass each value straight on. Queues stand only where work changes goroutines, and size
// themselves to hold a few tens of milliseconds of work.
//
// # Contexts
//
// A call's context has the values of Run's, and identifies the record. It stays live through a drain or a rebalance,
// and is cancelled at the drain limit or when the record's partition has gone. Work cut short in this way is
// redelivered: it is never acked, skipped or dead-lettered.
//
// # Errors
//
// Every stage has the same failure path. An error is retried as [Retry] says, then goes to the [OnFailure] policy.
// With no policy the stage starts nothing more, the pipeline drains and commits its progress, and Run returns a
// [*Failure]. A panic does that under any policy.
//
// # Started work
//
// On a stop or a revoke, records that have started are finished, and the others are dropped for redelivery. A record
// starts when it reaches a function that takes a context (unless the stage is [Pure]), a sink, a fan-out (FlatMap,
// Flatten, Broadcast) or Reduce. On a revoke, the members of a batch that was emitted have started too. Values from a
// source that cannot deliver them again, such as a channel, are always finished.
//
// # Extending
//
// [From], [Transform] and [NewSink] turn your own code into a source, an operator and a sink with the same guarantees.
package stream
