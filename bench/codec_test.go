package bench

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"

	"github.com/weir/weir/stream/codec"
	"github.com/weir/weir/stream/codec/protobuf"
	"github.com/weir/weir/stream/codec/registry"
	"github.com/weir/weir/stream/codec/registry/sravro"
	"github.com/weir/weir/stream/codec/registry/srproto"
)

type invoice struct {
	ID       int64    `json:"id"       avro:"id"`
	Customer string   `json:"customer" avro:"customer"`
	Items    []string `json:"items"    avro:"items"`
	Total    float64  `json:"total"    avro:"total"`
}

func invoiceOf(size int) invoice {
	return invoice{1234567, "customer-0042", slices.Repeat([]string{"green tea", "teapot", "two cups"}, size/50), 61.5}
}

// A coder is one way to encode a value and to decode it.
type coder[T any] struct {
	name   string
	encode func(T) ([]byte, error)
	decode func([]byte) (T, error)
}

func coderOf[T any](b *testing.B, name string, c codec.Codec[T]) coder[T] {
	ctx := b.Context()
	return coder[T]{name, func(v T) ([]byte, error) { return c.Encode(ctx, v) }, func(data []byte) (T, error) { return c.Decode(ctx, data) }}
}

func framedCoder[T any](b *testing.B, schema string, newCodec func(registry.Config) (codec.Codec[T], error)) coder[T] {
	server := srfake.New()
	b.Cleanup(server.Close)
	client, err := sr.NewClient(sr.URLs(server.URL()))
	require.NoError(b, err)
	c, err := newCodec(registry.Config{Client: client, Subject: "bench-value", Schema: schema, Register: true})
	require.NoError(b, err)
	return coderOf(b, "weir-registry", c)
}

// repeating times n calls, and checks the last one's result.
func repeating[In, Out any](b *testing.B, name string, n int, call func(In) (Out, error), in In, want Out) contender {
	return contender{name, func(m *meter) {
		var got Out
		var err error
		m.start()
		for i := 0; i < n && err == nil; i++ {
			got, err = call(in)
		}
		m.stop()
		require.NoError(b, err)
		require.EqualExportedValues(b, want, got)
	}}
}

// compareCoders times each direction, for values of a few sizes. The first coder is the direct call of the library.
func compareCoders[T any](b *testing.B, valueOf func(size int) T, coders ...coder[T]) {
	for _, size := range []int{100, 10_000, 1_000_000} {
		n, v := scaled(5_000_000/size), valueOf(size)
		var encoders, decoders []contender
		for _, c := range coders {
			data, err := c.encode(v)
			require.NoError(b, err)
			encoders = append(encoders, repeating(b, c.name, n, c.encode, v, data))
			decoders = append(decoders, repeating(b, c.name, n, c.decode, data, v))
		}
		b.Run(fmt.Sprint(size, "B/encode"), func(b *testing.B) { compare(b, n, 0, encoders...) })
		b.Run(fmt.Sprint(size, "B/decode"), func(b *testing.B) { compare(b, n, 0, decoders...) })
	}
}

func BenchmarkCodecString(b *testing.B) {
	direct := coder[string]{
		"direct",
		func(s string) ([]byte, error) { return []byte(s), nil },
		func(data []byte) (string, error) { return string(data), nil },
	}
	compareCoders(b, func(size int) string { return strings.Repeat("text ", size/5) }, direct, coderOf(b, "weir", codec.String()))
}

func BenchmarkCodecJSON(b *testing.B) {
	direct := coder[invoice]{
		"direct",
		func(v invoice) ([]byte, error) { return json.Marshal(v) },
		func(data []byte) (v invoice, err error) { err = json.Unmarshal(data, &v); return v, err },
	}
	compareCoders(b, invoiceOf, direct, coderOf(b, "weir", codec.JSON[invoice]()), framedCoder(b, `{"type":"object"}`, registry.JSON[invoice]))
}

func BenchmarkCodecAvro(b *testing.B) {
	schema := avro.MustSchemaFor[invoice]()
	direct := coder[invoice]{
		"direct",
		func(v invoice) ([]byte, error) { return schema.Encode(&v) },
		func(data []byte) (v invoice, err error) { _, err = schema.Decode(data, &v); return v, err },
	}
	compareCoders(b, invoiceOf, direct, framedCoder(b, schema.String(), sravro.New[invoice]))
}

func BenchmarkCodecProtobuf(b *testing.B) {
	direct := coder[*apipb.Method]{
		"direct",
		func(m *apipb.Method) ([]byte, error) { return proto.Marshal(m) },
		func(data []byte) (*apipb.Method, error) { m := &apipb.Method{}; return m, proto.Unmarshal(data, m) },
	}
	const schema = `syntax = "proto3"; package google.protobuf;
		message Method { string name = 1; string request_type_url = 2; bool request_streaming = 3; string response_type_url = 4; }`
	method := func(size int) *apipb.Method {
		return &apipb.Method{Name: strings.Repeat("Charge", size/8), RequestTypeUrl: "billing.Order", RequestStreaming: true, ResponseTypeUrl: "billing.Receipt"}
	}
	compareCoders(b, method, direct, coderOf(b, "weir", protobuf.New[apipb.Method]()), framedCoder(b, schema, srproto.New[apipb.Method]))
}
