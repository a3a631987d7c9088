// Package srproto is the codec for Protocol Buffers with Schema Registry framing. Package registry says how its errors
// are handled.
package srproto
