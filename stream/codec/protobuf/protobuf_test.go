package protobuf_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec/protobuf"
)

func ExampleNew() {
	times := protobuf.New[timestamppb.Timestamp]()
	data, err := times.Encode(context.Background(), &timestamppb.Timestamp{Seconds: 150})
	fmt.Printf("% x %v\n", data, err)
	t, err := times.Decode(context.Background(), data)
	fmt.Println(t.GetSeconds(), err)
	// Output:
	// 08 96 01 <nil>
	// 150 <nil>
}

func TestUnknownFieldsPassThroughAndAnEmptyMessageIsNoTombstone(t *testing.T) {
	c := protobuf.New[emptypb.Empty]()
	for _, data := range [][]byte{{0x08, 0x96, 0x01}, {}} {
		m, err := c.Decode(t.Context(), data)
		require.NoError(t, err)
		again, err := c.Encode(t.Context(), m)
		require.NoError(t, err)
		require.Equal(t, data, again)
	}
}

func TestBadValuesFailForGoodWithTheirCause(t *testing.T) {
	c := protobuf.New[timestamppb.Timestamp]()
	for cause, data := range map[string][]byte{
		"tombstone": nil, "decoding google.protobuf.Timestamp": {0x08, 0x96}, "Schema Registry": {0, 0, 0, 0, 1, 0, 0x08, 1},
	} {
		_, err := c.Decode(t.Context(), data)
		require.ErrorContains(t, err, cause)
		require.True(t, stream.IsPermanent(err))
	}
	_, err := c.Encode(t.Context(), nil)
	require.ErrorContains(t, err, "is nil")
}
