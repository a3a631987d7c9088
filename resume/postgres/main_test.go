//go:build unix

package postgres_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/internal/pgtest"
	"github.com/weir/weir/resume/postgres"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestMain(m *testing.M) {
	if settings := os.Getenv(asWorker); settings != "" {
		work(settings)
		return
	}
	slog.SetLogLoggerLevel(slog.LevelError)
	kafkatest.Main(m)
}

type write = func(context.Context, pgx.Tx, []*kgo.Record) error

// count adds 1 to the counter of each record's value, so that a record that is written twice shows. All partitions
// share the counters.
func count(ctx context.Context, tx pgx.Tx, records []*kgo.Record) error {
	values := make([]string, len(records))
	for i, r := range records {
		values[i] = string(r.Value)
	}
	_, err := tx.Exec(ctx, `INSERT INTO counters SELECT v, count(*) FROM unnest($1::text[]) v GROUP BY v ORDER BY v
		ON CONFLICT (name) DO UPDATE SET n = counters.n + excluded.n`, values)
	return err
}

// A scene is a topic, a database with a table of counters, and a consumer named "job".
type scene struct {
	*kafkatest.Cluster
	source.Config
	t     *testing.T
	db    *pgtest.Server
	pool  *pgxpool.Pool
	topic string
}

func newScene(t *testing.T, partitions int32, n int) *scene {
	db, c := pgtest.New(t), kafkatest.New(t)
	db.Exec(`CREATE TABLE counters (name text PRIMARY KEY, n bigint NOT NULL)`)
	topic := c.Filled(partitions, n)
	return &scene{Cluster: c, t: t, db: db, pool: db.Pool, topic: topic, Config: source.Config{
		Conn: c.Conn(), Name: "job", Topics: []string{topic}, CommitInterval: 20 * time.Millisecond,
	}}
}

func (s *scene) start(fn write, opts ...stream.Option) *kafkatest.Job {
	return kafkatest.Start(s.t, stream.To(source.Kafka(s.Config), postgres.Sink(s.pool, fn), opts...))
}

func (s *scene) finite() stream.Stream[*kgo.Record] {
	config := s.Config
	config.UntilEnd = true
	return source.Kafka(config)
}

func (s *scene) run(fn write, opts ...postgres.Option) error {
	return kafkatest.Start(s.t, stream.To(s.finite(), postgres.Sink(s.pool, fn, opts...))).Wait()
}

func (s *scene) fill(partition int32, n int) {
	s.Produce(kafkatest.Numbered(s.topic, partition, n, n)...)
}

func (s *scene) total() int {
	return pgtest.Value[int](s.db, `SELECT coalesce(sum(n), 0) FROM counters`)
}

func (s *scene) awaitTotal(job *kafkatest.Job, n int) {
	s.t.Helper()
	job.Await(fmt.Sprint(n, " are counted"), func(health.Snapshot) bool { return s.total() >= n })
}

func (s *scene) positions() map[int32]int64 {
	return pgtest.Value[map[int32]int64](s.db, `SELECT coalesce(json_object_agg(partition, next_offset), '{}') FROM weir_positions WHERE next_offset IS NOT NULL`)
}

// requireExact checks that every record has been counted once, and that the positions are the topic's ends.
func (s *scene) requireExact() {
	s.t.Helper()
	want := map[string]int{}
	for _, r := range s.Read(s.topic) {
		want[string(r.Value)]++
	}
	require.Equal(s.t, want, pgtest.Value[map[string]int](s.db, `SELECT json_object_agg(name, n) FROM counters`))
	require.Equal(s.t, s.Ends(s.topic), s.positions())
}
