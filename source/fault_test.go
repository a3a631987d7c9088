package source

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A poll reports this error only once a broker has cut new connections for a minute, so the test takes it from a client
// that has never had an answer.
func TestACutConnectionIsNotBadData(t *testing.T) {
	t.Parallel()
	client, err := kgo.NewClient(kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, io.EOF }))
	require.NoError(t, err)
	defer client.Close()
	err = client.Ping(t.Context())
	require.ErrorAs(t, err, new(*kgo.ErrFirstReadEOF))
	require.False(t, isUnreadable(err))
}
