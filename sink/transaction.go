package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/resume"
)

// A transaction is the transactional producer of one run, which all its Kafka sinks share.
type transaction struct {
	producer
	session
	whole   bool
	ownConn bool
	members []string
	ledger  *ledger.Ledger

	// Of rolling transactions.
	pending       *ledger.Pending[*kgo.Record]
	abortingSince time.Time
	dead          bool // it has failed for good
	spent         bool // its client must be replaced

	// Of a whole-stream transaction.
	rollbackOnly atomic.Bool
	begin        sync.Once
	began        atomic.Pointer[time.Time]
	expiry       *time.Timer
	finishing    context.Context // bounds the commit
}

// join makes a sink write through the transaction.
func (t *transaction) join(name string, to *target, config config) error {
	if config.conn != nil {
		return errors.New("it has sink.Conn, but writes through a transaction's producer; give the option to the transaction")
	}
	t.members, t.targets = append(t.members, name), append(t.targets, to)
	return nil
}

// check refuses a pipeline that could not keep the transaction's promise, and claims the source's ledger.
func (t *transaction) check() error {
	h := t.host
	outsiders := slices.Clone(h.Sinks)
	for _, name := range t.members {
		if i := slices.Index(outsiders, name); i >= 0 {
			outsiders = slices.Delete(outsiders, i, i+1)
		}
	}
	if len(outsiders) > 0 {
		return fmt.Errorf("sink %q does not write through it; wrap all sinks, and have none but Kafka's", outsiders[0])
	}
	t.ledger = ledger.Of(h)
	_, inKafka := t.ledger.Store.(kafkaStore)
	switch {
	case t.ledger.Store != nil && !inKafka:
		return errors.New("the source's Store is not in Kafka, so its positions cannot share the transaction; use resume.Topic")
	case t.whole && !t.ledger.Offered():
		return nil
	case t.whole:
		return t.ledger.Claim(h, t.commitWhole)
	case h.Atomic:
		return errors.New("the pipeline has a Reduce, whose inputs can only be committed at the end; use AllOrNothing")
	}
	t.pending = ledger.NewPending(h, orderOf)
	t.pending.Streaming, t.pending.Forget = true, dropBytes
	t.linger = 2 * time.Millisecond // nothing waits for it, as a commit flushes
	return t.ledger.Claim(h, t.commitRolling)
}

// open fences the predecessor with the same id, before the source reads positions that it could still change.
func (t *transaction) open(ctx context.Context) error {
	if err := t.checkCluster(ctx); err != nil {
		return err
	}
	t.endLimit, t.count = min(max(3*t.timeout, 3*time.Second), time.Minute), t.host.Count
	return t.connect(ctx)
}

func (t *transaction) connect(ctx context.Context) error {
	// The session never joins its group: it has no topics. It is used because it can add offsets to a transaction.
	err := t.producer.open(ctx, t.construct, kgo.ConsumerGroup(cmp.Or(t.ledger.Group, t.id)),
		kgo.TransactionalID(t.id), kgo.TransactionTimeout(t.timeout), kgo.WithHooks(&t.session), t.partitioner())
	if err != nil {
		return err
	}
	client := t.client.Load()
	err = kafka.InitProducer(ctx, client.Client)
	if err == nil && t.whole {
		err = t.start()
	}
	if errors.Is(err, kerr.InvalidTransactionTimeout) {
		err = fmt.Errorf("the Timeout is %v; lower it, or raise the broker's transaction.max.timeout.ms: %w", t.timeout, err)
	}
	if err != nil {
		client.Shut(ctx)
		return fmt.Errorf("transactional id %q: %w", t.id, err)
	}
	return nil
}

// checkCluster makes sure that the positions are kept in the cluster that the transaction writes to.
func (t *transaction) checkCluster(ctx context.Context) error {
	source := host.Find[kafka.Shared](t.host).Conn
	var keepers []kafka.Conn
	if store, ok := t.ledger.Store.(kafkaStore); ok {
		if _, own := store.Location(); len(own) > 0 {
			keepers = append(keepers, kafka.Conn{Opts: own})
		}
	}
	if t.ownConn && t.ledger.Offered() && (t.ledger.Group != "" || keepers == nil) {
		keepers = append(keepers, source)
	}
	for _, keeper := range keepers {
		ours, err := t.conn.ClusterID(ctx)
		if err != nil {
			return err
		}
		if theirs, err := keeper.ClusterID(ctx); err != nil {
			return err
		} else if ours != theirs {
			return fmt.Errorf("it writes to cluster %q and the positions are in %q; they can share a transaction only in one", ours, theirs)
		}
	}
	return nil
}

// A kafkaStore is a store whose sessions are stagers.
type kafkaStore interface {
	Location() (topic string, ownConn []kgo.Opt)
}

// A storePartitioner sends positions by their keys, which keeps them in order, whatever the user chose for outputs.
type storePartitioner struct {
	outputs kgo.Partitioner
	topic   string
}

// ForTopic implements kgo.Partitioner.
func (p storePartitioner) ForTopic(topic string) kgo.TopicPartitioner {
	if topic == p.topic {
		return kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	}
	return p.outputs.ForTopic(topic)
}

func (t *transaction) partitioner() kgo.Opt {
	settings, _ := t.conn.Check() // it has passed before
	p := storePartitioner{outputs: kafka.Setting[kgo.Partitioner](settings, "RecordPartitioner")}
	if store, ok := t.ledger.Store.(kafkaStore); ok {
		p.topic, _ = store.Location()
	}
	return kgo.RecordPartitioner(p)
}

type stager interface {
	Stage(context.Context, *kgo.Client, map[resume.Key]resume.Position) error
}

// commit adds the positions to the open transaction, and ends it.
func (t *transaction) commit(ctx context.Context, books *ledger.Books) error {
	if store, ok := books.Session.(stager); ok {
		if err := store.Stage(ctx, t.client.Load().Client, books.Positions()); err != nil {
			return t.abortFor(ctx, err)
		}
	}
	if t.ledger.Group == "" {
		books = nil
	}
	return t.session.commit(ctx, books)
}

// close aborts a transaction that is still open: closing the client would leave it to block readers until its timeout.
func (t *transaction) close(ctx context.Context) error {
	defer t.client.Load().Shut(ctx)
	if t.begin.Do(func() {}); t.expiry != nil {
		t.expiry.Stop()
	}
	if err := t.abort(ctx); err != nil && !t.expired() {
		return err
	}
	return nil
}
