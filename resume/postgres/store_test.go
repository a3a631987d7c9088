//go:build unix

package postgres_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/pgtest"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/resume/postgres"
	"github.com/weir/weir/resume/resumetest"
	"github.com/weir/weir/stream"
)

func TestTheStoreConforms(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"read committed", "serializable"} {
		store := postgres.Store(pgtest.New(t, "default_transaction_isolation="+isolation).Pool)
		require.NoError(t, resumetest.Check(t.Context(), store))
	}
}

func TestFormat1(t *testing.T) {
	t.Parallel()
	db, ctx := pgtest.New(t), t.Context()
	session, err := postgres.Store(db.Pool).Open(ctx, resume.Consumer{Name: "job"})
	require.NoError(t, err)
	keys := []resume.Key{{Topic: "orders", Partition: 7}}
	require.NoError(t, session.Fence(ctx, keys))
	require.NoError(t, session.Save(ctx, map[resume.Key]resume.Position{
		keys[0]: {Offset: 42, Gaps: "map", LeaderEpoch: 3, TopicID: "id", Opaque: []byte{0, 255}},
	}))
	require.JSONEq(t, `[
		{"consumer":"job","topic":"","partition":-1,"version":1,"next_offset":null,"gaps":"","leader_epoch":-1,"topic_id":"","opaque":null},
		{"consumer":"job","topic":"orders","partition":7,"version":1,"next_offset":42,"gaps":"map","leader_epoch":3,"topic_id":"id","opaque":"\\x00ff"}]`,
		pgtest.Value[string](db, `SELECT json_agg(to_jsonb(p) - 'owner' - 'saved_at' ORDER BY partition)::text FROM weir_positions p
			WHERE length(owner) = 26 AND saved_at <= now()`))

	db.Exec(`UPDATE weir_positions SET version = 2`)
	_, err = session.Load(ctx, keys)
	require.ErrorContains(t, err, "has version 2")
	require.True(t, stream.IsPermanent(err))
}

func TestTheStoreServesAnySinkAndADeletedRowResets(t *testing.T) {
	t.Parallel()
	s := newScene(t, 2, 3)
	s.Store = postgres.Store(s.pool)
	rest := func() []*kgo.Record {
		records, err := stream.Collect(s.Context(), s.finite())
		require.NoError(t, err)
		return records
	}
	require.Len(t, rest(), 6)
	require.Empty(t, rest())
	s.db.Exec(`DELETE FROM weir_positions WHERE partition = 1`)
	require.Len(t, rest(), 3)
}

func TestTableNamesAreTakenAsWritten(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 3)
	const schema, table = "My.Schema", `we"ird; 100%s $1 'name'`
	s.db.Exec(`CREATE SCHEMA "My.Schema"`)
	for range 2 {
		require.NoError(t, s.run(count, postgres.Table(schema, table)))
	}
	require.Equal(t, 3, s.total())
	require.Equal(t, table, pgtest.Value[string](s.db, `SELECT tablename::text FROM pg_tables WHERE schemaname = $1`, schema))
}

func TestARoleNeedsNoRightToCreateATableThatIsThere(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 3)
	require.NoError(t, s.run(count))
	s.db.Exec(`CREATE ROLE loader; GRANT SELECT, INSERT, UPDATE ON weir_positions, counters TO loader; ALTER ROLE postgres SET role = loader`)
	s.pool = s.db.Connect(s.db.Addr)
	s.fill(0, 2)
	require.NoError(t, s.run(count))
	s.requireExact()
	s.db.Exec(`RESET role; SET role = postgres; REVOKE UPDATE ON weir_positions FROM loader`)
	require.ErrorContains(t, s.run(count), "permission denied")
}

func TestBadConfigurationIsNamed(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 1)
	for _, name := range [][]string{nil, {""}, {"a", "b", "c"}, {"a\x00b"}, {strings.Repeat("n", 64)}} {
		require.ErrorContains(t, s.run(count, postgres.Table(name...)), "the Table is")
	}
	require.ErrorContains(t, s.run(count, postgres.Table("nowhere", "t")), `schema "nowhere" does not exist`)
	require.ErrorContains(t, s.run(count, postgres.MaxBatch(0)), "MaxBatch")
	require.ErrorContains(t, s.run(nil), "the function is nil")
	require.ErrorContains(t, stream.To(stream.FromSlice([]*kgo.Record{}), postgres.Sink(s.pool, count)).Run(s.Context()), "read from source.Kafka")
	s.Store = postgres.Store(s.pool)
	require.ErrorContains(t, s.run(count), "this sink is its store")
	s.Store = nil
	s.db.Crash()
	require.ErrorContains(t, s.run(count), "connection refused")
	s.pool = nil
	require.ErrorContains(t, s.run(count), "the pool is nil")
}
