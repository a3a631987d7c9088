// Package streamtest runs pipelines without a Kafka cluster, in tests and in demonstrations.
//
// A [Source] emits values from memory and reports what became of each. A [Collector] keeps what reaches it, be it
// results or failures. Neither does I/O, so both work inside testing/synctest, where backoffs take no time.
//
// [NewBroker] starts a broker in the process, for pipelines with Kafka's own sources and sinks.
package streamtest
