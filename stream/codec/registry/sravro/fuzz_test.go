package sravro_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec/internal/registrytest"
	"github.com/weir/weir/stream/codec/registry"
	"github.com/weir/weir/stream/codec/registry/sravro"
)

func FuzzValue(f *testing.F) {
	r := registrytest.New(f)
	framing := r.Add("orders-value", sr.Schema{Schema: current})
	c, err := sravro.New[order](registry.Config{Client: r.Client, Subject: "orders-value", Schema: current})
	require.NoError(f, err)
	for _, seed := range []string{"\x02\x02a\x00", "\x02\xfe\xff\xff\xff\xff\xff\xff\xff\x7f", "\x02\x00\x02\x02bc"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		value, err := c.Decode(t.Context(), append([]byte(framing), body...))
		if err != nil {
			require.True(t, stream.IsPermanent(err), err)
			return
		}
		data, err := c.Encode(t.Context(), value)
		require.NoError(t, err)
		again, err := c.Decode(t.Context(), data)
		require.NoError(t, err)
		require.Equal(t, value, again)
	})
}
