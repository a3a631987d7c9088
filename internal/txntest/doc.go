// Package txntest tests transactions from end to end. They span the source, the stream and the sink, and have no code
// here.
package txntest
