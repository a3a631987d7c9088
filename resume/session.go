package resume

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafka"
)

const (
	readUncommitted, readCommitted = 0, 1

	followInterval = time.Second
	// saveTimeout is a save's transaction timeout, and so how long a killed member of a group can hold up a load.
	saveTimeout = 10 * time.Second
)

// A topicSession fences by the order of the log. A writer produces its positions in a transaction, then reads the claims
// up to the end of the log, and commits only if none is newer than its own. A claimer produces its claim, then waits
// for every transaction that is open. So the writer sees the claim, or the claimer sees the write.
type topicSession struct {
	Consumer
	topic, owner string
	conn         kafka.Conn
	client       *kafka.Client // reads, and writes claims
	topicID      atomic.Pointer[[16]byte]
	cache        *cache
	claims       *claims

	stop      context.CancelFunc
	following sync.WaitGroup

	saving  kafka.Lock
	writer  *kafka.Client // nil before a save, and after one that failed
	writers int           // made so far; each has its own name for hooks
}

func openTopicSession(ctx context.Context, topic string, conn kafka.Conn, consumer Consumer) (_ *topicSession, err error) {
	s := &topicSession{Consumer: consumer, topic: topic, owner: rand.Text(), conn: conn, saving: kafka.NewLock()}
	if s.client, err = s.newClient("resume", kgo.RecordPartitioner(kgo.ManualPartitioner())); err != nil {
		return nil, err
	}
	s.cache, s.claims = newCache(s), newClaims(s)
	if !s.Shared {
		// The writer is made now, so that it aborts what a predecessor that was killed left open.
		if err = s.claims.take(ctx, nil); err == nil {
			err = s.openWriter(ctx)
		}
	}
	if err != nil {
		s.client.Shut(ctx)
		return nil, err
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.following.Go(func() { s.follow(ctx) })
	return s, nil
}

func (s *topicSession) newClient(name string, fixed ...kgo.Opt) (*kafka.Client, error) {
	// The probe has shown that TLS and SASL are right. A new client has yet to see that, and would blame them for a cut.
	defaults := []kgo.Opt{kgo.AlwaysRetryEOF(), kgo.ProducerLinger(0)}
	return kafka.NewClient(kgo.NewClient, s.conn.Options(name, defaults, fixed...))
}

// follow loads the topic in the background, and keeps up with it. Whoever needs the result meets its errors again.
func (s *topicSession) follow(ctx context.Context) {
	for {
		if ends, err := s.ends(ctx); err == nil {
			_, _ = s.cache.advance(ctx, ends)
		}
		if !s.Shared {
			if fenced, ok := errors.AsType[*FencedError](s.claims.verify(ctx, nil)); ok && s.OnFenced != nil {
				s.OnFenced(fenced)
				return
			}
		}
		select {
		case <-time.After(followInterval):
		case <-ctx.Done():
			return
		}
	}
}

func (s *topicSession) Fence(ctx context.Context, keys []Key) error {
	if len(keys) == 0 {
		return nil
	}
	if err := s.claims.take(ctx, keys); err != nil {
		return s.explain(err)
	}
	return s.explain(s.cache.catchUp(ctx))
}

func (s *topicSession) Load(ctx context.Context, keys []Key) (map[Key]Position, error) {
	if err := s.cache.catchUp(ctx); err != nil {
		return nil, s.explain(err)
	}
	positions := map[Key]Position{}
	for _, key := range keys {
		stored := recordKey(s.Name, key)
		if text, ok := s.cache.get(stored); ok {
			position, err := decodePosition(s.topic, stored, text)
			if err != nil {
				return nil, err
			}
			positions[key] = position
		}
	}
	return positions, nil
}

func (s *topicSession) Close(ctx context.Context) error {
	s.stop()
	s.following.Wait()
	s.saving.Lock()
	defer s.saving.Unlock()
	s.closeWriter(ctx)
	s.client.Shut(ctx)
	return nil
}

// ends returns the high watermarks of the topic's partitions.
func (s *topicSession) ends(ctx context.Context) (kafka.Offsets, error) {
	topics, err := kafka.Describe(ctx, s.client.Client, s.topic)
	if err != nil {
		return nil, err
	}
	// The offsets that the cache and the claims have reached mean nothing in another log.
	if id := topics[0].TopicID; !s.topicID.CompareAndSwap(nil, &id) && *s.topicID.Load() != id {
		return nil, fmt.Errorf("it has been deleted and made again: %w", kerr.UnknownTopicID)
	}
	return kafka.ListAll(ctx, s.client.Client, kafka.HighWatermark, kafka.PartitionsOf(topics))
}

// scan is kafka.Scan, but begins at the start of the log if compaction has moved that past from.
func (s *topicSession) scan(ctx context.Context, p kafka.Partition, from, to int64, isolation int8, take func([]*kgo.Record) bool) (int64, error) {
	next, err := kafka.Scan(ctx, s.client.Client, p, from, to, isolation, take)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		if starts, _ := kafka.List(ctx, s.client.Client, kafka.LogStart, []kafka.Partition{p}); starts[p] > next {
			return kafka.Scan(ctx, s.client.Client, p, starts[p], to, isolation, take)
		}
	}
	return next, err
}
