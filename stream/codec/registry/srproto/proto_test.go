package srproto_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec/internal/registrytest"
	"github.com/weir/weir/stream/codec/registry"
	"github.com/weir/weir/stream/codec/registry/srproto"
)

// The tests use generated types that come with the Protobuf module.
const (
	head      = `syntax = "proto3"; package google.protobuf; `
	timestamp = `message Timestamp { int64 seconds = 1; int32 nanos = 2; } `
	duration  = `message Duration { int64 seconds = 1; } `
)

func schema(text string) sr.Schema { return sr.Schema{Type: sr.TypeProtobuf, Schema: head + text} }

func TestProtobufAgreesWithConfluentsClient(t *testing.T) {
	t.Parallel()
	const text = `{"seconds":9007199254740993,"nanos":5}`
	r, sample := registrytest.New(t), &timestamppb.Timestamp{Seconds: 1<<53 + 1, Nanos: 5}
	c, err := srproto.New[timestamppb.Timestamp](registry.Config{Client: r.Client, Subject: "times-value", Schema: head + timestamp, Register: true})
	require.NoError(t, err)
	theirs := r.Peer("encode", "protobuf", "", []byte(text))
	got, err := c.Decode(t.Context(), theirs)
	require.NoError(t, err)
	require.True(t, proto.Equal(sample, got))
	ours, err := c.Encode(t.Context(), sample)
	require.NoError(t, err)
	require.Equal(t, theirs[5:], ours[5:])
	require.Equal(t, text, string(r.Peer("decode", "protobuf", "", ours)))
}

func TestANestedMessageIsIndexedAmongMessagesOnly(t *testing.T) {
	r := registrytest.New(t)
	nested := schema(duration + `enum Kind { NONE = 0; } // message Comment {}
		message DescriptorProto { message A {} enum B { C = 0; } message D {} message ReservedRange { int32 start = 1; } }`)
	want := []byte(r.Add("ranges-value", nested) + "\x04\x02\x04" + "\x08\x07") // [1, 2] and its length, in zigzag
	c, err := srproto.New[descriptorpb.DescriptorProto_ReservedRange](registry.Config{Client: r.Client, Subject: "ranges-value", Schema: nested.Schema})
	require.NoError(t, err)
	got, err := c.Decode(t.Context(), want)
	require.NoError(t, err)
	require.EqualValues(t, 7, got.GetStart())
	data, err := c.Encode(t.Context(), got)
	require.NoError(t, err)
	require.Equal(t, want, data)
}

func TestOtherVersionsOfTheMessageDecode(t *testing.T) {
	r := registrytest.New(t)
	c, err := srproto.New[timestamppb.Timestamp](registry.Config{Client: r.Client})
	require.NoError(t, err)
	for data, seconds := range map[string]int64{
		r.Add("empty", schema(timestamp)) + "\x00":                                                                 0,
		r.Add("long index", schema(timestamp)) + "\x02\x00" + "\x08\x07":                                           7,
		r.Add("moved", schema(duration+timestamp)) + "\x02\x02\x08\x07":                                            7,
		r.Add("newer", schema(`message Timestamp { int64 seconds = 1; bool leap = 3; }`)) + "\x00\x08\x07\x18\x01": 7,
	} {
		got, err := c.Decode(t.Context(), []byte(data))
		require.NoError(t, err)
		require.Equal(t, seconds, got.GetSeconds())
	}
}

func TestABadRecordFailsForGoodWithItsCause(t *testing.T) {
	r := registrytest.New(t)
	c, err := srproto.New[timestamppb.Timestamp](registry.Config{Client: r.Client})
	require.NoError(t, err)
	both := r.Add("both", schema(duration+timestamp))
	for data, cause := range map[string]string{
		both + "\x00\x08\x07":     "another of the schema's messages",
		both:                      "no message index",
		both + "\x01\x01\x08\x07": "no message index", // without zigzag, as old Python clients wrote it
		both + "\x02\x02\x08":     "decoding google.protobuf.Timestamp",
		r.Add("other", schema(duration)) + "\x00\x08\x07": "declares no message google.protobuf.Timestamp",
	} {
		_, err := c.Decode(t.Context(), []byte(data))
		require.ErrorContains(t, err, cause)
		require.True(t, stream.IsPermanent(err), cause)
	}
}

func TestASchemaThatCannotServeIsRefusedAtOnce(t *testing.T) {
	client := registrytest.New(t).Client
	for cause, text := range map[string]string{"declares no message": head + duration, "expected": "time.proto"} {
		_, err := srproto.New[timestamppb.Timestamp](registry.Config{Client: client, Schema: text})
		require.ErrorContains(t, err, cause)
	}
}
