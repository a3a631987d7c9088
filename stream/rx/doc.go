// Package rx puts RxGo v2 at either end of a pipeline: [To] makes a stream an Observable, and [From] makes an
// Observable a source. Neither buffers, so each side waits for the other.
//
// RxGo's operators know nothing of acks. Every message that [To] emits must still be settled, so in an RxGo chain:
//
//   - Ack a message before Filter, Skip, Distinct or the like drops it.
//   - Nack a message that fails, rather than return an error, which ends the chain and strands the message.
//   - Do not wait for completion with messages in hand, as BufferWithCount, Reduce and ToSlice do: the Observable
//     completes only once all are settled. BufferWithTimeOrCount is safe.
//
// A message that is never settled is never committed. It fails liveness at the max age, and is delivered again.
package rx
