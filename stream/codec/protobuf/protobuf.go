package protobuf

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/weir/weir/stream/codec"
)

// A Message is a pointer to a generated message type M.
type Message[M any] interface {
	*M
	proto.Message
}

// New returns the codec for a generated message type, as in New[pb.Order](). Fields that the type does not know are
// kept, and written out again. A message with no field set is an empty value, not a tombstone.
func New[M any, P Message[M]]() codec.Codec[P] { return codec.New(decode[M, P], encode[M, P]) }

func decode[M any, P Message[M]](data []byte) (P, error) {
	if len(data) > 0 && data[0] == 0 { // no field has that tag
		return nil, errors.New("protobuf: the value begins with a zero byte, as Schema Registry framing does; for that use package registry/srproto")
	}
	m := P(new(M))
	if err := proto.Unmarshal(data, m); err != nil {
		return nil, fmt.Errorf("protobuf: decoding %s: %w", proto.MessageName(m), err)
	}
	return m, nil
}

func encode[M any, P Message[M]](m P) ([]byte, error) {
	if m == nil {
		return nil, errors.New("protobuf: the message is nil; use codec.Nullable to write tombstones")
	}
	return proto.Marshal(m)
}
