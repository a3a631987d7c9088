// Package codec turns the bytes of a record's key or value into Go values, and back.
//
// In Kafka a nil value is a tombstone, which is not the same as an empty one. [Bytes] keeps both as they are. Other
// codecs refuse a tombstone with [ErrTombstone] rather than invent a zero value; wrap them in [Nullable] to get a nil
// pointer for it.
package codec

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/weir/weir/stream"
)

// A Codec decodes and encodes values of type T. Its methods must be safe from any goroutine. An error that is the
// data's own must be marked with [stream.Permanent]; any other, such as a registry's outage, can be retried.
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

// JSON uses encoding/json, but never changes data in silence: a number that is decoded into an interface stays exact,
// as a json.Number, and text that is not UTF-8 is refused.
func JSON[T any]() Codec[T] {
	return New(decodeJSON[T], func(v T) ([]byte, error) { return json.Marshal(v) })
}

func decodeJSON[T any](data []byte) (v T, err error) {
	if !utf8.Valid(data) {
		return v, errors.New("codec: the value is not UTF-8, as JSON must be")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	switch err = decoder.Decode(&v); {
	case errors.Is(err, io.EOF):
		return v, errors.New("codec: the value is empty, which is not JSON")
	case err != nil:
		return v, fmt.Errorf("codec: decoding JSON: %w", err)
	case len(bytes.Trim(data[decoder.InputOffset():], " \t\r\n")) > 0:
		return v, fmt.Errorf("codec: more follows the JSON value, from byte %d", decoder.InputOffset())
	}
	return v, nil
}

// Nullable makes a nil pointer stand for a tombstone, both ways.
func Nullable[T any](c Codec[T]) Codec[*T] { return nullable[T]{c} }

type nullable[T any] struct{ inner Codec[T] }

func (c nullable[T]) Decode(ctx context.Context, data []byte) (*T, error) {
	if data == nil {
		return nil, nil
	}
	v, err := c.inner.Decode(ctx, data)
	return &v, err
}

func (c nullable[T]) Encode(ctx context.Context, v *T) ([]byte, error) {
	if v == nil {
		return nil, nil
	}
	return c.inner.Encode(ctx, *v)
}
