package registry

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weir/weir/stream/codec"
)

// JSON returns [codec.JSON] with the registry's framing. A field that T lacks is ignored, and one that the value lacks
// is left zero. Values are not validated against the JSON Schema.
func JSON[T any](c Config) (codec.Codec[T], error) {
	if c.Schema != "" && !json.Valid([]byte(c.Schema)) {
		return nil, errors.New("registry: the Schema is not JSON; give the text of a JSON Schema")
	}
	plain := codec.JSON[T]()
	return New(c, Format[T]{
		Type: sr.TypeJSON,
		Reader: func(context.Context, sr.Schema) (func(context.Context, []byte) (T, error), error) {
			return plain.Decode, nil
		},
		Append: func(ctx context.Context, framed []byte, v T) ([]byte, error) {
			body, err := plain.Encode(ctx, v)
			return append(framed, body...), err
		},
	})
}
