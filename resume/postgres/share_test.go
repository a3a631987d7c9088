//go:build unix

package postgres_test

import (
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/resume/postgres"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestTheSinkIsRefusedOnAShareSource(t *testing.T) {
	t.Parallel()
	closed := kafkatest.ClosedPort(t)
	pool, err := pgxpool.New(t.Context(), "postgres://"+closed)
	require.NoError(t, err)
	defer pool.Close()
	records := source.Share(source.ShareConfig{Conn: []kgo.Opt{kgo.SeedBrokers(closed)}, Group: "g", Topics: []string{"t"}})
	err = stream.To(records, postgres.Sink(pool, count), stream.OnFailure(stream.Ignore(nil))).Run(t.Context())
	require.ErrorIs(t, err, stream.ErrConfig)
	require.ErrorContains(t, err, "has no offsets")
}
