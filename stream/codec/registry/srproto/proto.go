package srproto

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
	"github.com/weir/weir/stream/codec/protobuf"
	"github.com/weir/weir/stream/codec/registry"
)

// New returns the codec for a generated message type, as in New[pb.Order](c). For encoding, c.Schema is the text of the
// .proto file that declares it.
//
// Any version of the message decodes, by Protobuf's own rules. A message of another name is refused, as its fields
// would be misread.
func New[M any, P protobuf.Message[M]](c registry.Config) (codec.Codec[P], error) {
	f := format[P]{name: string(proto.MessageName(P(new(M)))), plain: protobuf.New[M, P]()}
	if c.Schema != "" {
		index, err := indexOf(f.name, c.Schema)
		if err != nil {
			return nil, fmt.Errorf("srproto: the Schema: %w", err)
		}
		header, _ := new(sr.ConfluentHeader).AppendEncode(nil, 0, index) // it cannot fail
		f.index = header[idSize:]
	}
	return registry.New(c, registry.Format[P]{Type: sr.TypeProtobuf, Reader: f.reader, Append: f.append})
}

// idSize is the length of the framing before the index.
const idSize = 5

type format[P proto.Message] struct {
	name  string
	index []byte // the message's place in the schema, as written
	plain codec.Codec[P]
}

func (f format[P]) reader(_ context.Context, writer sr.Schema) (func(context.Context, []byte) (P, error), error) {
	want, err := indexOf(f.name, writer.Schema)
	if err != nil {
		return nil, stream.Permanent(err)
	}
	return func(ctx context.Context, data []byte) (m P, err error) {
		index, body, err := new(sr.ConfluentHeader).DecodeIndex(data, 0)
		if err != nil {
			return m, fmt.Errorf("no message index follows the id: %w", err)
		}
		if !slices.Equal(index, want) {
			return m, fmt.Errorf("the value is another of the schema's messages, not %s", f.name)
		}
		return f.plain.Decode(ctx, body)
	}, nil
}

func (f format[P]) append(ctx context.Context, framed []byte, m P) ([]byte, error) {
	if !m.ProtoReflect().IsValid() {
		return f.plain.Encode(ctx, m) // which refuses a nil message
	}
	data, err := proto.MarshalOptions{}.MarshalAppend(slices.Concat(framed, f.index), m)
	return data, stream.Permanent(err)
}
