package srproto_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec/internal/registrytest"
	"github.com/weir/weir/stream/codec/registry"
	"github.com/weir/weir/stream/codec/registry/srproto"
)

func FuzzFraming(f *testing.F) {
	r := registrytest.New(f)
	framing := r.Add("times-value", schema(duration+timestamp))
	c, err := srproto.New[timestamppb.Timestamp](registry.Config{Client: r.Client})
	require.NoError(f, err)
	for _, seed := range []string{framing + "\x02\x02\x08\x07", framing + "\x00", framing + "\xfe\xff\xff\xff\xff\xff\xff\xff\x7f", framing[:4], "\x00\xff\xff\xff\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := c.Decode(t.Context(), data); err != nil {
			require.True(t, stream.IsPermanent(err), err)
		} else {
			require.Equal(t, framing, string(data[:len(framing)]))
		}
	})
}

func FuzzSchema(f *testing.F) {
	r := registrytest.New(f)
	for _, seed := range []string{head + timestamp, head + "message A { " + timestamp + "}", "Eg9nb29nbGUucHJvdG9idWYiCwoJVGltZXN0YW1w", "message {"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := srproto.New[timestamppb.Timestamp](registry.Config{Client: r.Client, Subject: "times-value", Schema: text}); err != nil {
			require.ErrorContains(t, err, "Schema")
		}
	})
}
