package bench

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/internal/pgtest"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/resume/postgres"
	"github.com/weir/weir/stream"
)

// positions fills a resume topic of one partition, which nothing has compacted. Record i is offset i of key i modulo live.
func positions(b *testing.B, records, live int) input {
	c := cluster(b)
	in := input{Cluster: c, b: b, shape: shape{records: records}, topic: c.Topic(1, "retention.ms=-1", "retention.bytes=-1")}
	client := c.NewClient(kgo.ProducerBatchMaxBytes(16 << 10))
	defer client.Close()
	var failed atomic.Int64
	for i := range records {
		client.Produce(context.Background(), &kgo.Record{
			Topic: in.topic, Key: fmt.Appendf(nil, "job/orders/%d", i%live),
			Value: fmt.Appendf(nil, `{"v":1,"offset":%d,"leaderEpoch":0,"topicId":"q1Sh-9_ISia_zwGINzRvyQ"}`, i),
		}, counting(&failed))
	}
	require.NoError(b, client.Flush(context.Background()))
	require.Zero(b, failed.Load())
	return in
}

// readBare makes a client and polls to the end. It keeps nothing.
func (in input) readBare(m *meter) {
	m.start()
	client, err := kgo.NewClient(in.seeds(kgo.ConsumeTopics(in.topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
	require.NoError(in.b, err)
	defer client.Close()
	for seen := 0; seen < in.records; {
		fetches := client.PollFetches(context.Background())
		require.NoError(in.b, fetches.Err())
		seen += fetches.NumRecords()
	}
	m.stop()
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return float64(memory.HeapAlloc)
}

// BenchmarkStoreLoad times Open and the first Load, and reports the heap that the session then holds.
func BenchmarkStoreLoad(b *testing.B) {
	for _, live := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(live, "-keys"), func(b *testing.B) {
			in, ctx := positions(b, scaled(1_000_000), live), context.Background()
			last := resume.Key{Topic: "orders", Partition: int32((in.records - 1) % live)}
			held := []float64{0}
			compare(b, in.records, 0, contender{"franz-go", in.readBare}, contender{"weir", func(m *meter) {
				before := liveHeap()
				m.start()
				session, err := resume.Topic(in.topic, in.seeds()...).Open(ctx, resume.Consumer{Name: "job", Shared: true})
				require.NoError(b, err)
				loaded, err := session.Load(ctx, []resume.Key{last})
				m.stop()
				require.NoError(b, err)
				require.EqualValues(b, in.records-1, loaded[last].Offset)
				held = append(held, (liveHeap()-before)/1024)
				require.NoError(b, session.Close(ctx))
			}})
			report(b, "weir-heap", map[string][]float64{"KiB-held": held[min(1, len(held)-1):]})
		})
	}
}

const copyBatch = 10_000

func copyRecords(ctx context.Context, tx pgx.Tx, records []*kgo.Record) error {
	row := make([]any, 2)
	_, err := tx.CopyFrom(ctx, pgx.Identifier{"loaded"}, []string{"key", "value"}, pgx.CopyFromSlice(len(records), func(i int) ([]any, error) {
		row[0], row[1] = records[i].Key, records[i].Value
		return row, nil
	}))
	return err
}

// copyBare commits each batch of what next returns with one COPY, and keeps no positions.
func (in input) copyBare(m *meter, db *pgtest.Server, next func(most int) []*kgo.Record) {
	ctx := context.Background()
	var batch []*kgo.Record
	for left := in.records; left > 0; left -= len(batch) {
		for batch = batch[:0]; len(batch) < min(left, copyBatch); {
			batch = append(batch, next(min(left, copyBatch)-len(batch))...)
		}
		if left == in.records {
			m.start()
		}
		require.NoError(in.b, pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error { return copyRecords(ctx, tx, batch) }))
	}
	m.stop()
}

// BenchmarkPostgres times from the first COPY to the last commit, and for Weir until Run returns. Each COPY has up to
// 10,000 rows. The first contender polls the same topic with franz-go; the second has its rows in memory.
func BenchmarkPostgres(b *testing.B) {
	db := pgtest.New(b, "fsync=on", "max_wal_size=4GB", "autovacuum=off")
	in := fill(b, cluster(b), usual(2_000_000))
	loading := func(name string, run func(*meter)) contender {
		return contender{name, func(m *meter) {
			db.Exec(`DROP TABLE IF EXISTS loaded, weir_positions; CREATE TABLE loaded (key bytea, value bytea)`)
			db.Exec(`CHECKPOINT`)
			run(m)
			require.Equal(b, in.records, pgtest.Value[int](db, `SELECT count(*) FROM loaded`))
		}}
	}
	rows := make([]*kgo.Record, copyBatch)
	for i := range rows {
		rows[i] = &kgo.Record{Key: fmt.Appendf(nil, "key-%d", i), Value: make([]byte, in.size)}
	}
	compare(b, in.records, 0, loading("franz-go-pgx", func(m *meter) {
		client := in.NewClient(kgo.ConsumeTopics(in.topic))
		defer client.Close()
		in.copyBare(m, db, func(most int) []*kgo.Record {
			fetches := client.PollRecords(context.Background(), most)
			require.NoError(b, fetches.Err())
			return fetches.Records()
		})
	}), loading("pgx-from-memory", func(m *meter) {
		in.copyBare(m, db, func(most int) []*kgo.Record { return rows[:most] })
	}), loading("weir", func(m *meter) {
		in.run(stream.To(in.source(kafkatest.Name()), postgres.Sink(db.Pool, func(ctx context.Context, tx pgx.Tx, batch []*kgo.Record) error {
			if m.from.wall.IsZero() {
				m.start()
			}
			return copyRecords(ctx, tx, batch)
		}, postgres.MaxBatch(copyBatch))))
		m.stop()
	}))
}
