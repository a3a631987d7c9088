package codec

import (
	"context"
	"errors"

	"github.com/weir/weir/stream"
)

// A Codec decodes and encodes values of type T. Its methods must be safe from any goroutine. An error that is the
// data's own must be marked with [stream.Permanent]; an outage, such as a registry's, with [stream.Unavailable].
type Codec[T any] interface {
	// Decode gets nil for a tombstone. It must not change the bytes.
	Decode(context.Context, []byte) (T, error)
	// Encode returns nil for a tombstone.
	Encode(context.Context, T) ([]byte, error)
}

// ErrTombstone is the error for a tombstone where a value is needed.
var ErrTombstone = errors.New("codec: the record is a tombstone; use codec.Nullable to accept those")

// New returns a codec of two functions that do no I/O, so that all their errors are permanent. decode never gets a
// tombstone, and a nil from encode is written as an empty value.
func New[T any](decode func([]byte) (T, error), encode func(T) ([]byte, error)) Codec[T] {
	return funcs[T]{decode, encode}
}

type funcs[T any] struct {
	decode func([]byte) (T, error)
	encode func(T) ([]byte, error)
}

func (c funcs[T]) Decode(_ context.Context, data []byte) (v T, err error) {
	if data == nil {
		return v, stream.Permanent(ErrTombstone)
	}
	v, err = c.decode(data)
	return v, stream.Permanent(err)
}

func (c funcs[T]) Encode(_ context.Context, v T) ([]byte, error) {
	data, err := c.encode(v)
	if data == nil {
		data = []byte{}
	}
	return data, stream.Permanent(err)
}

// Bytes passes bytes through unchanged, nil included. It does not copy them.
func Bytes() Codec[[]byte] { return raw{} }

type raw struct{}

func (raw) Decode(_ context.Context, data []byte) ([]byte, error) { return data, nil }
func (raw) Encode(_ context.Context, data []byte) ([]byte, error) { return data, nil }

// String converts between bytes and strings, byte for byte.
func String() Codec[string] {
	return New(
		func(data []byte) (string, error) { return string(data), nil },
		func(s string) ([]byte, error) { return []byte(s), nil })
}

// Nullable makes a nil pointer stand for a tombstone, both ways.
func Nullable[T any](c Codec[T]) Codec[*T] { return nullable[T]{c} }

type nullable[T any] struct{ inner Codec[T] }

func (c nullable[T]) Decode(ctx context.Context, data []byte) (*T, error) {
	if data == nil {
		return nil, nil
	}
	v, err := c.inner.Decode(ctx, data)
	if err != nil {
		return nil, err
	}
	return &v, nil
}

func (c nullable[T]) Encode(ctx context.Context, v *T) ([]byte, error) {
	if v == nil {
		return nil, nil
	}
	return c.inner.Encode(ctx, *v)
}
