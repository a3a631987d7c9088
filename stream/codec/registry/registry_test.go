package registry_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
	"github.com/weir/weir/stream/codec/internal/registrytest"
	"github.com/weir/weir/stream/codec/registry"
	"github.com/weir/weir/stream/streamtest"
)

type order struct {
	ID   int64  `json:"id"`
	Item string `json:"item"`
}

const (
	schemaText = `{"title":"Order","type":"object","properties":{"id":{"type":"integer"},"item":{"type":"string"}}}`
	sampleText = `{"id":9007199254740993,"item":"café 😀"}`
)

var schema, sample = sr.Schema{Type: sr.TypeJSON, Schema: schemaText}, order{1<<53 + 1, "café 😀"}

func newCodec(t *testing.T, c registry.Config) codec.Codec[order] {
	made, err := registry.JSON[order](c)
	require.NoError(t, err)
	return made
}

func always(*http.Request) bool { return true }

func TestJSONAgreesWithConfluentsClient(t *testing.T) {
	t.Parallel()
	r := registrytest.New(t)
	c := newCodec(t, registry.Config{Client: r.Client, Subject: "orders-value", Schema: schemaText, Register: true})
	got, err := c.Decode(t.Context(), r.Peer("encode", "json", schemaText, []byte(sampleText)))
	require.NoError(t, err)
	require.Equal(t, sample, got)
	data, err := c.Encode(t.Context(), sample)
	require.NoError(t, err)
	require.Equal(t, sampleText, string(r.Peer("decode", "json", schemaText, data))) //nolint:testifylint // JSONEq rounds the id
}

func TestWhatTheRegistryHasSaidIsNotAskedAgain(t *testing.T) {
	r := registrytest.New(t)
	want := []byte(r.Add("orders-value", schema) + sampleText)
	c := newCodec(t, registry.Config{Client: r.Client, Subject: "orders-value", Schema: schemaText})
	for range 2 {
		data, err := c.Encode(t.Context(), sample)
		require.NoError(t, err)
		require.Equal(t, want, data)
		got, err := c.Decode(t.Context(), data)
		require.NoError(t, err)
		require.Equal(t, sample, got)
		r.Close()
	}
}

func TestABadRecordFailsForGoodWithItsCause(t *testing.T) {
	r := registrytest.New(t)
	c, framing := newCodec(t, registry.Config{Client: r.Client}), r.Add("orders-value", schema)
	for data, cause := range map[string]string{
		"":                     "zero byte",
		sampleText:             "zero byte",
		"\x00\xff\xff\xff\xff": "zero byte",
		"\x00\x00\x00\x01\x00": "schema 256: the registry does not have it",
		framing:                "empty",
		framing + `{"id":""}`:  "order.id",
		r.Add("other", sr.Schema{Schema: `"long"`}) + "\x02": "it is AVRO, not JSON",
	} {
		_, err := c.Decode(t.Context(), []byte(data))
		require.ErrorContains(t, err, cause)
		require.True(t, stream.IsPermanent(err), cause)
	}
	_, err := c.Decode(t.Context(), nil)
	require.ErrorIs(t, err, codec.ErrTombstone)
}

// run decodes and encodes one record, under a policy that would skip it.
func run(t *testing.T, c codec.Codec[order], data string) (failures []*stream.Failure, err error) {
	var skipped streamtest.Collector[*stream.Failure]
	orders := source.Decode(streamtest.NewSource(&kgo.Record{Value: []byte(data)}).Stream(), c)
	_, err = stream.Collect(t.Context(), stream.Map(orders, c.Encode), stream.OnFailure(skipped.Sink()))
	return skipped.Values(), err
}

func TestAnOutageIsRetried(t *testing.T) {
	for _, status := range []int{http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		r := registrytest.New(t)
		var requests atomic.Int32
		r.Refuse(status, func(*http.Request) bool { return requests.Add(1)%3 != 0 })
		c := newCodec(t, registry.Config{Client: r.Client, Subject: "orders-value", Schema: schemaText})
		failures, err := run(t, c, r.Add("orders-value", schema)+sampleText)
		require.NoError(t, err)
		require.Empty(t, failures)
		require.EqualValues(t, 6, requests.Load())
	}
}

func TestNoAnswerIsNotTheRecordsFault(t *testing.T) {
	r := registrytest.New(t)
	c, data := newCodec(t, registry.Config{Client: r.Client}), []byte(r.Add("orders-value", schema)+sampleText)
	ctx, cancel := context.WithCancel(t.Context())
	r.Intercept(func(_ http.ResponseWriter, req *http.Request) bool { cancel(); <-req.Context().Done(); return true })
	_, err := c.Decode(ctx, data)
	require.ErrorIs(t, err, context.Canceled)
	require.False(t, stream.IsPermanent(err))

	r.ClearInterceptors()
	r.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
	_, err = c.Decode(t.Context(), data)
	require.Error(t, err)
	require.False(t, stream.IsPermanent(err))
}

func TestAWrongSetUpStopsThePipelineWhateverThePolicy(t *testing.T) {
	for cause, c := range map[string]struct {
		status  int
		subject string
	}{
		"answered 401":    {http.StatusUnauthorized, "orders-value"},
		"answered 404":    {http.StatusNotFound, "orders-value"}, // the address is not a registry's
		"set Register":    {0, "misspelt"},
		"needs a Subject": {0, ""},
	} {
		r := registrytest.New(t)
		if c.status != 0 {
			r.Refuse(c.status, always)
		}
		made := newCodec(t, registry.Config{Client: r.Client, Subject: c.subject, Schema: schemaText})
		failures, err := run(t, made, r.Add("orders-value", schema)+sampleText)
		require.ErrorContains(t, err, cause)
		require.Empty(t, failures)
		require.False(t, r.SubjectExists("misspelt"))
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	client := registrytest.New(t).Client
	for cause, c := range map[string]registry.Config{
		"Client is nil":    {},
		"Schema is empty":  {Client: client, Subject: "orders-value"},
		"Subject is empty": {Client: client, Schema: schemaText, Register: true},
		"not JSON":         {Client: client, Schema: "order.json"},
	} {
		_, err := registry.JSON[order](c)
		require.ErrorContains(t, err, cause)
	}
}
