// Package codec turns the bytes of a record's key or value into Go values, and back.
//
// In Kafka a nil value is a tombstone, which is not the same as an empty one. [Bytes] keeps both as they are. Other
// codecs refuse a tombstone with [ErrTombstone] rather than invent a zero value; wrap them in [Nullable] to get a nil
// pointer for it.
//
// Codecs that need another library are in the packages below this one: protobuf, and registry for Confluent's Schema
// Registry.
package codec
