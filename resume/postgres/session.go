package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/resume"
	"github.com/weir/weir/stream"
)

const formatVersion = 1

// A row with no next_offset has an owner but no position. The row with partition -1 stands for a consumer that runs alone.
const schema = `CREATE TABLE IF NOT EXISTS %s (
	consumer text NOT NULL,
	topic text NOT NULL,
	partition integer NOT NULL,
	owner text NOT NULL,
	version smallint NOT NULL DEFAULT 1,
	next_offset bigint,
	gaps text NOT NULL DEFAULT '',
	leader_epoch integer NOT NULL DEFAULT -1,
	topic_id text NOT NULL DEFAULT '',
	opaque bytea,
	saved_at timestamptz,
	PRIMARY KEY (consumer, topic, partition))`

// wanted selects the rows of the consumer $1 with the keys in $2 and $3.
const wanted = `p.consumer = $1 AND (p.topic, p.partition) IN (SELECT * FROM unnest($2::text[], $3::integer[]))`

var whole = resume.Key{Partition: -1}

// begin bounds each wait for a lock, unless the user has. The holder may be frozen, and a member that waited for it
// without end could not take part in the rebalance that evicts it.
var begin = pgx.TxOptions{BeginQuery: `BEGIN; SELECT set_config('lock_timeout', '3s', true) WHERE current_setting('lock_timeout') = '0'`}

const lockTimeout = "55P03"

// A session fences through each row's owner. A save updates the rows first, so it holds their locks until it commits.
type session struct {
	pool               *pgxpool.Pool
	table, name, owner string
	shared             bool
}

func (s *session) prepare(ctx context.Context) error {
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		// Looking first spares the right to create; the lock keeps two instances from creating at once.
		var exists bool
		if err := tx.QueryRow(ctx, `SELECT to_regclass($1) IS NOT NULL`, s.table).Scan(&exists); err != nil || exists {
			return err
		}
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext($1))`, s.table); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, fmt.Sprintf(schema, s.table))
		return err
	})
	if err != nil || s.shared {
		return err
	}
	keys := []resume.Key{whole}
	return s.lock(ctx, keys, func(tx pgx.Tx) error { return s.take(ctx, tx, keys) })
}

// args returns the arguments for wanted, followed by the others.
func (s *session) args(keys []resume.Key, others ...any) []any {
	topics, partitions := make([]string, len(keys)), make([]int32, len(keys))
	for i, key := range keys {
		topics[i], partitions[i] = key.Topic, key.Partition
	}
	return append([]any{s.name, topics, partitions}, others...)
}

// evict ends the transactions that hold the keys' rows. Their process may be frozen, and would block them for ever. If
// the role may not end them, the caller simply waits for the locks.
func (s *session) evict(ctx context.Context, keys []resume.Key) {
	_, _ = s.pool.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()
		AND backend_xid::text IN (SELECT p.xmax::text FROM `+s.table+` p WHERE `+wanted+`)`, s.args(keys)...)
}

// inTx calls fn in a transaction, which it commits unless fn fails.
func (s *session) inTx(ctx context.Context, fn func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, s.pool, begin, fn)
}

// lock is inTx for a transaction that needs the keys' rows. It evicts again for as long as somebody else gets in first.
func (s *session) lock(ctx context.Context, keys []resume.Key, fn func(pgx.Tx) error) error {
	for {
		s.evict(ctx, keys)
		err := s.inTx(ctx, fn)
		if answer, ok := errors.AsType[*pgconn.PgError](err); !ok || answer.Code != lockTimeout {
			return err
		}
	}
}

func (s *session) take(ctx context.Context, tx pgx.Tx, keys []resume.Key) error {
	_, err := tx.Exec(ctx, `INSERT INTO `+s.table+` (consumer, topic, partition, owner)
		SELECT DISTINCT $1::text, k.*, $4::text FROM unnest($2::text[], $3::integer[]) k ORDER BY 2, 3
		ON CONFLICT (consumer, topic, partition) DO UPDATE SET owner = excluded.owner`, s.args(keys, s.owner)...)
	return err
}

func (s *session) Fence(ctx context.Context, keys []resume.Key) error {
	if s.shared {
		return s.explain(s.lock(ctx, keys, func(tx pgx.Tx) error { return s.take(ctx, tx, keys) }))
	}
	// An instance that has been replaced must not fence its successor's keys, so the row of the whole is held meanwhile.
	// Its predecessor has been evicted at Open.
	return s.explain(s.inTx(ctx, func(tx pgx.Tx) error {
		if _, err := s.stage(ctx, tx, nil); err != nil {
			return err
		}
		return s.take(ctx, tx, keys)
	}))
}

func (s *session) Load(ctx context.Context, keys []resume.Key) (map[resume.Key]resume.Position, error) {
	rows, _ := s.pool.Query(ctx, `SELECT version, topic, partition, next_offset, gaps, leader_epoch, topic_id, opaque
		FROM `+s.table+` p WHERE next_offset IS NOT NULL AND `+wanted, s.args(keys)...)
	positions := map[resume.Key]resume.Position{}
	var version int
	var key resume.Key
	var p resume.Position
	_, err := pgx.ForEachRow(rows, []any{&version, &key.Topic, &key.Partition, &p.Offset, &p.Gaps, &p.LeaderEpoch, &p.TopicID, &p.Opaque}, func() error {
		if version != formatVersion || p.Offset < 0 {
			return stream.Permanent(fmt.Errorf("the row of topic %q partition %d has version %d and offset %d; this release reads version %d, from offset 0",
				key.Topic, key.Partition, version, p.Offset, formatVersion))
		}
		positions[key] = p
		return nil
	})
	if err != nil {
		return nil, s.explain(err)
	}
	return positions, nil
}

func (s *session) Save(ctx context.Context, positions map[resume.Key]resume.Position) error {
	return s.explain(s.inTx(ctx, func(tx pgx.Tx) error {
		_, err := s.stage(ctx, tx, positions)
		return err
	}))
}

// stamps holds the saved_at of a transaction, by which its commit can be recognised, and what each row had before.
type stamps struct {
	now    time.Time
	before map[resume.Key]time.Time
}

// stage writes the positions in the transaction.
func (s *session) stage(ctx context.Context, tx pgx.Tx, positions map[resume.Key]resume.Position) (stamp stamps, err error) {
	var (
		keys           []resume.Key
		offsets        []*int64
		gaps, topicIDs []string
		epochs         []int32
		opaques        [][]byte
	)
	add := func(key resume.Key, offset *int64, p resume.Position) {
		keys, offsets, gaps = append(keys, key), append(offsets, offset), append(gaps, p.Gaps)
		epochs, topicIDs, opaques = append(epochs, p.LeaderEpoch), append(topicIDs, p.TopicID), append(opaques, p.Opaque)
	}
	if !s.shared {
		add(whole, nil, resume.Position{LeaderEpoch: -1})
	}
	for key, p := range positions {
		add(key, &p.Offset, p)
	}
	rows, _ := tx.Query(ctx, `UPDATE `+s.table+` p SET version = 1, next_offset = n.next_offset, gaps = n.gaps,
		leader_epoch = n.leader_epoch, topic_id = n.topic_id, opaque = n.opaque, saved_at = now()
		FROM unnest($2::text[], $3::integer[], $4::bigint[], $5::text[], $6::integer[], $7::text[], $8::bytea[])
			n(topic, partition, next_offset, gaps, leader_epoch, topic_id, opaque)
		WHERE p.consumer = $1 AND p.topic = n.topic AND p.partition = n.partition AND p.owner = $9
		RETURNING p.topic, p.partition, p.saved_at, (SELECT coalesce(o.saved_at, 'epoch') FROM `+s.table+` o
			WHERE (o.consumer, o.topic, o.partition) = (p.consumer, p.topic, p.partition))`,
		s.args(keys, offsets, gaps, epochs, topicIDs, opaques, s.owner)...)
	stamp.before = map[resume.Key]time.Time{}
	var key resume.Key
	var before time.Time
	if _, err := pgx.ForEachRow(rows, []any{&key.Topic, &key.Partition, &stamp.now, &before}, func() error {
		stamp.before[key] = before
		return nil
	}); err != nil {
		return stamp, err
	}
	fenced := &resume.FencedError{Consumer: s.name}
	if _, ours := stamp.before[whole]; !ours && !s.shared {
		return stamp, fenced
	}
	for key := range positions {
		if _, ours := stamp.before[key]; !ours {
			fenced.Keys = append(fenced.Keys, key)
		}
	}
	if len(fenced.Keys) > 0 {
		return stamp, fenced
	}
	return stamp, nil
}

// saved reads the positions again after a commit with no answer, and reports whether it took effect. Rows that another
// owner has written since tell nothing; if all are such, it reports false, and the retry is fenced.
func (s *session) saved(ctx context.Context, keys []resume.Key, stamp time.Time) (saved bool, err error) {
	err = s.lock(ctx, keys, func(tx pgx.Tx) error { // the lock waits until the transaction in doubt has ended
		return tx.QueryRow(ctx, `SELECT coalesce(bool_or(saved_at = $4), false) FROM
			(SELECT saved_at FROM `+s.table+` p WHERE `+wanted+` FOR UPDATE) rows`, s.args(keys, stamp)...).Scan(&saved)
	})
	return saved, s.explain(err)
}

func (s *session) Close(context.Context) error { return nil }
