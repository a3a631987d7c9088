package sravro_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
	"github.com/weir/weir/stream/codec/internal/registrytest"
	"github.com/weir/weir/stream/codec/registry"
	"github.com/weir/weir/stream/codec/registry/sravro"
)

type order struct {
	ID   int64   `avro:"id"`
	Item string  `avro:"item"`
	Note *string `avro:"note"`
}

func record(name, fields string) string {
	return `{"type":"record","name":"` + name + `","fields":[` + fields + `]}`
}

var current = record("Order", `{"name":"id","type":"long"},{"name":"item","type":"string","aliases":["product"],"default":"none"},
	{"name":"note","type":["null","string"],"default":null}`)

func newCodec[T any](t *testing.T, c registry.Config) codec.Codec[T] {
	made, err := sravro.New[T](c)
	require.NoError(t, err)
	return made
}

func TestAvroAgreesWithConfluentsClient(t *testing.T) {
	t.Parallel()
	const text = `{"id":-9007199254740993,"item":"café 😀","note":"gift"}`
	r, sample := registrytest.New(t), order{-(1<<53 + 1), "café 😀", new("gift")}
	c := newCodec[order](t, registry.Config{Client: r.Client, Subject: "orders-value", Schema: current, Register: true})
	theirs := r.Peer("encode", "avro", current, []byte(text))
	got, err := c.Decode(t.Context(), theirs)
	require.NoError(t, err)
	require.Equal(t, sample, got)
	ours, err := c.Encode(t.Context(), sample)
	require.NoError(t, err)
	require.Equal(t, theirs[5:], ours[5:])
	require.Equal(t, text, string(r.Peer("decode", "avro", "", ours))) //nolint:testifylint // JSONEq rounds the id
}

func TestOlderAndNewerSchemasResolve(t *testing.T) {
	r := registrytest.New(t)
	c := newCodec[order](t, registry.Config{Client: r.Client, Schema: current})
	for name, v := range map[string]struct {
		fields, body string
		want         order
	}{
		"older":   {`{"name":"id","type":"int"}`, "\x0e", order{ID: 7, Item: "none"}},
		"renamed": {`{"name":"product","type":"string"},{"name":"id","type":"long"}`, "\x06tea\x0e", order{ID: 7, Item: "tea"}},
		"newer":   {`{"name":"rush","type":"boolean"},{"name":"id","type":"long"},{"name":"note","type":"string"}`, "\x01\x0e\x02x", order{7, "none", new("x")}},
	} {
		got, err := c.Decode(t.Context(), []byte(r.Add(name, sr.Schema{Schema: record("Order", v.fields)})+v.body))
		require.NoError(t, err, name)
		require.Equal(t, v.want, got, name)
	}
}

func TestABadRecordFailsForGoodWithItsCause(t *testing.T) {
	r := registrytest.New(t)
	c, framing := newCodec[order](t, registry.Config{Client: r.Client, Schema: current}), r.Add("current", sr.Schema{Schema: current})
	for cause, data := range map[string]string{
		"short buffer": framing + "\x0e\x06t",
		"2 more bytes": framing + "\x0e\x00\x00ab",
		"at id":        r.Add("retyped", sr.Schema{Schema: record("Order", `{"name":"id","type":"string"}`)}) + "\x00",
		"Refund":       r.Add("other", sr.Schema{Schema: record("Refund", `{"name":"id","type":"long"}`)}) + "\x00",
	} {
		_, err := c.Decode(t.Context(), []byte(data))
		require.ErrorContains(t, err, cause)
		require.True(t, stream.IsPermanent(err), cause)
	}
}

func TestReferencesResolveOnceAnOutageIsOver(t *testing.T) {
	type shipment struct {
		First order `avro:"first"`
		Rest  struct {
			Orders []order `avro:"orders"`
		} `avro:"rest"`
	}
	r := registrytest.New(t)
	references := []sr.SchemaReference{{Name: "Box", Subject: "box", Version: 1}, {Name: "Order", Subject: "order", Version: 1}}
	text := record("Shipment", `{"name":"first","type":"Order"},{"name":"rest","type":"Box"}`)
	r.Add("order", sr.Schema{Schema: current})
	r.Add("box", sr.Schema{Schema: record("Box", `{"name":"orders","type":{"type":"array","items":"Order"}}`), References: references[1:]})
	data := []byte(r.Add("shipment", sr.Schema{Schema: text, References: references}) + "\x02\x00\x00" + "\x02\x04\x00\x00\x00")
	c := newCodec[shipment](t, registry.Config{Client: r.Client, Subject: "shipment", Schema: text, References: references})

	r.Refuse(http.StatusBadGateway, func(req *http.Request) bool { return strings.HasPrefix(req.URL.Path, "/subjects/order/") })
	_, err := c.Decode(t.Context(), data)
	require.ErrorContains(t, err, `subject "order" version 1: the registry answered 502`)
	require.False(t, stream.IsPermanent(err))

	r.ClearInterceptors()
	got, err := c.Decode(t.Context(), data)
	require.NoError(t, err)
	require.Equal(t, []order{{ID: 1}, {ID: 2}}, append([]order{got.First}, got.Rest.Orders...))
	again, err := c.Encode(t.Context(), got)
	require.NoError(t, err)
	require.Equal(t, data, again)
}

func TestASchemaThatCannotServeIsRefusedAtOnce(t *testing.T) {
	client := registrytest.New(t).Client
	for cause, schema := range map[string]string{
		"Schema is empty": "",
		"lung":            record("Order", `{"name":"id","type":"lung"}`),
		"price":           record("Order", `{"name":"id","type":"long"},{"name":"price","type":"long"}`),
		"bare bytes":      `"bytes"`,
	} {
		_, err := sravro.New[order](registry.Config{Client: client, Schema: schema})
		require.ErrorContains(t, err, cause)
	}
}
