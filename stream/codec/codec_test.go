package codec_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func roundTrip[T any](t *testing.T, c codec.Codec[T], data []byte, v T) {
	t.Helper()
	decoded, err := c.Decode(t.Context(), data)
	require.NoError(t, err)
	require.Equal(t, v, decoded)
	encoded, err := c.Encode(t.Context(), v)
	require.NoError(t, err)
	require.Equal(t, data, encoded)
}

func TestATombstoneIsNotAnEmptyValue(t *testing.T) {
	roundTrip(t, codec.Bytes(), nil, nil)
	roundTrip(t, codec.Bytes(), []byte{}, []byte{})
	roundTrip(t, codec.String(), []byte{}, "")
	roundTrip(t, codec.Nullable(codec.String()), nil, nil)
	roundTrip(t, codec.Nullable(codec.String()), []byte{}, new(""))

	_, err := codec.String().Decode(t.Context(), nil)
	require.ErrorIs(t, err, codec.ErrTombstone)
	require.True(t, stream.IsPermanent(err))
}

func TestStringKeepsEveryByte(t *testing.T) {
	roundTrip(t, codec.String(), []byte("\xff\x00é"), "\xff\x00é")
}

func TestNewNeverWritesATombstone(t *testing.T) {
	c := codec.New(func([]byte) (int, error) { return 0, nil }, func(int) ([]byte, error) { return nil, nil })
	roundTrip(t, c, []byte{}, 0)
}

func TestNewMakesErrorsPermanent(t *testing.T) {
	broken := errors.New("broken")
	c := codec.Nullable(codec.New(func([]byte) (int, error) { return 0, broken }, func(int) ([]byte, error) { return nil, broken }))
	v, decodeErr := c.Decode(t.Context(), []byte("x"))
	require.Nil(t, v)
	_, encodeErr := c.Encode(t.Context(), new(1))
	for _, err := range []error{decodeErr, encodeErr} {
		require.ErrorIs(t, err, broken)
		require.True(t, stream.IsPermanent(err))
	}
}
