// Package sravro is the codec for Avro with Schema Registry framing, on github.com/twmb/avro. Package registry says how
// its errors are handled.
package sravro
