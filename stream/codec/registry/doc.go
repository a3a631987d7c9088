// Package registry has codecs for Confluent's Schema Registry framing: a zero byte, a schema's id, and the value.
// [JSON] is here; Avro and Protobuf are in the packages sravro and srproto below.
//
// A codec asks the registry once for each id, and keeps the answer. Its errors are of three kinds:
//
//   - The record's own, which are permanent: no framing, an id that the registry does not have, a schema that cannot be
//     read as the codec's type, or a value that does not match its schema.
//   - An outage, which is waited out: no answer, or a status of 408, 429 or 5xx.
//   - The set-up's, which stop the pipeline whatever its policy: any other refusal, such as of a login or of the
//     schema to write with.
package registry
