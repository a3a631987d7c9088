package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/stream"
)

// openLimit is how long the database gets to answer at start.
const openLimit = 10 * time.Second

// An Option sets up a [Store] or a [Sink].
type Option struct {
	apply func(*config)
}

type config struct {
	table    pgx.Identifier
	maxBatch int
}

func newConfig(opts []Option) config {
	c := config{table: pgx.Identifier{"weir_positions"}, maxBatch: 100_000}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&c)
		}
	}
	return c
}

// Table names the table of positions, with its schema if you give two parts. Each part is quoted, so it is taken as
// written. The default is weir_positions.
func Table(name ...string) Option { return Option{func(c *config) { c.table = name }} }

// MaxBatch is the most values that one call of a [Sink]'s function gets; a transaction with more makes several calls.
// The default is 100,000.
func MaxBatch(values int) Option { return Option{func(c *config) { c.maxBatch = values }} }

// Store returns the store that keeps positions in a table. It does not close the pool.
func Store(pool *pgxpool.Pool, opts ...Option) resume.Store { return store{pool, newConfig(opts)} }

type store struct {
	pool *pgxpool.Pool
	config
}

func (s store) check() error {
	if s.pool == nil {
		return errors.New("postgres: the pool is nil")
	}
	// PostgreSQL would cut a long name, and pgx drop a zero byte, in silence.
	bad := func(part string) bool { return part == "" || len(part) > 63 || strings.ContainsRune(part, 0) }
	if len(s.table) < 1 || len(s.table) > 2 || slices.ContainsFunc(s.table, bad) {
		return fmt.Errorf("postgres: the Table is %q; give a name, or a schema and a name, each of 1 to 63 bytes", []string(s.table))
	}
	return nil
}

func (s store) Open(ctx context.Context, consumer resume.Consumer) (resume.Session, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	if consumer.Name == "" {
		return nil, errors.New("postgres: the consumer's Name is empty")
	}
	opened := &session{pool: s.pool, table: s.table.Sanitize(), name: consumer.Name, owner: rand.Text(), shared: consumer.Shared}
	// The pool may hold connections to a server that has since restarted.
	prepare := func(ctx context.Context) error { return opened.explain(opened.prepare(ctx)) }
	if err := kafka.Persist(ctx, openLimit, stream.IsPermanent, prepare); err != nil {
		return nil, err
	}
	return opened, nil
}

// passing reports whether an error is of the connection, or is the database asking for another try.
func passing(err error) bool {
	answer, answered := errors.AsType[*pgconn.PgError](err)
	if !answered {
		return false
	}
	// The classes of connection trouble, rollback, lack of resources, shutdown and I/O; a standby; a lock timeout.
	return slices.Contains([]string{"08", "40", "53", "57", "58"}, answer.Code[:min(2, len(answer.Code))]) ||
		answer.Code == "25006" || answer.Code == "25P03" || answer.Code == lockTimeout
}

// explain names the table in an error of the store's own statements, and marks what no retry can mend.
func (s *session) explain(err error) error {
	if _, fenced := errors.AsType[*resume.FencedError](err); err == nil || fenced {
		return err
	}
	err = fmt.Errorf("postgres: table %s: %w", s.table, err)
	if _, answered := errors.AsType[*pgconn.PgError](err); answered && !passing(err) {
		return stream.Permanent(err)
	}
	return err
}
