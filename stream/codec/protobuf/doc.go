// Package protobuf is the codec for plain Protocol Buffers. For Schema Registry framing, use package registry/srproto.
package protobuf
