package resume

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafka"
)

// Topic returns the store that keeps positions in a compacted topic, which several consumers can share. It creates the
// topic if it is missing, and refuses one whose retention would delete positions. It connects with conn or, if that is
// empty, as the source does. With sink.ExactlyOnce, positions are written in the transaction of the outputs.
func Topic(name string, conn ...kgo.Opt) Store { return topicStore{name, conn} }

type topicStore struct {
	topic string
	conn  []kgo.Opt
}

// OwnConn marks a store whose sessions can stage positions in a Kafka transaction, and says where it connects to.
func (t topicStore) OwnConn() []kgo.Opt { return t.conn }

func (t topicStore) Open(ctx context.Context, consumer Consumer) (Session, error) {
	conn := kafka.Conn{Opts: t.conn, Hooks: consumer.Hooks}
	if len(t.conn) == 0 {
		conn.Opts = consumer.Conn
	}
	conn = conn.ForProducer()
	if consumer.Name == "" {
		return nil, errors.New("resume: the consumer's Name is empty")
	}
	_, err := conn.Check()
	if err = errors.Join(err, kafka.CheckTopic(t.topic)); err == nil {
		err = conn.Probe(ctx, func(client *kgo.Client) error { return t.ensure(ctx, client) })
	}
	var s *topicSession
	if err == nil {
		s, err = openTopicSession(ctx, t.topic, conn, consumer)
	}
	if err != nil {
		return nil, fmt.Errorf("resume: topic %q: %w", t.topic, err)
	}
	return s, nil
}

// ensure creates the topic, or checks the one that is there.
func (t topicStore) ensure(ctx context.Context, client *kgo.Client) error {
	compact, segment := "compact", fmt.Sprint(16<<20) // only closed segments are compacted, and a start reads them all
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: t.topic, NumPartitions: 1, ReplicationFactor: replicas(ctx, client),
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "cleanup.policy", Value: &compact}, {Name: "segment.bytes", Value: &segment}},
	}}
	resp, createErr := req.RequestWith(ctx, client)
	if createErr == nil && len(resp.Topics) > 0 {
		createErr = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	// Creating may be forbidden though the topic is there.
	if _, err := kafka.Describe(ctx, client, t.topic); err != nil {
		return errors.Join(err, createErr)
	}
	if createErr == nil {
		return nil
	}
	config := kafka.TopicConfig(ctx, client, t.topic)
	switch policy := config["cleanup.policy"]; {
	case policy == "":
		return errors.New("its cleanup.policy cannot be read, so it may delete positions; allow DescribeConfigs on it")
	case policy != "compact" && (config["retention.ms"] != "-1" || config["retention.bytes"] != "-1"):
		return fmt.Errorf("its cleanup.policy is %q, so retention would delete positions; set it to \"compact\"", policy)
	}
	return nil
}

// replicas is up to three, since a broker's default of one would lose the positions with a disk.
func replicas(ctx context.Context, client *kgo.Client) int16 {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return -1
	}
	return int16(min(len(resp.Brokers), 3))
}

const (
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
	cache        *cache
	claims       *claims

	stop     context.CancelFunc
	followed chan struct{}

	saving  kafka.Lock
	writer  *kafka.Client // nil before a save, and after one that failed
	writers int           // made so far; each has its own name for hooks
}

func openTopicSession(ctx context.Context, topic string, conn kafka.Conn, consumer Consumer) (_ *topicSession, err error) {
	s := &topicSession{Consumer: consumer, topic: topic, owner: rand.Text(), conn: conn, saving: kafka.NewLock(), followed: make(chan struct{})}
	if s.client, err = kafka.NewClient(kgo.NewClient, conn.Options("resume", []kgo.Opt{kgo.ProducerLinger(0)}, byKey)); err != nil {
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
	go s.follow(ctx)
	return s, nil
}

// byKey sends a key to the same partition whatever the user's options say.
var byKey = kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil))

// follow loads the topic in the background, and keeps up with it. Whoever needs the result meets its errors again.
func (s *topicSession) follow(ctx context.Context) {
	defer close(s.followed)
	for {
		_, _ = s.cache.advance(ctx, nil)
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
		if text := s.cache.get(recordKey(s.Name, key)); text != nil {
			position, err := decodePosition(s.topic, recordKey(s.Name, key), text)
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
	<-s.followed
	s.saving.Lock()
	defer s.saving.Unlock()
	s.closeWriter(ctx)
	s.client.Shut(ctx)
	return nil
}

// partitions returns the topic's partitions and their ends.
func (s *topicSession) partitions(ctx context.Context) ([]kafka.Partition, kafka.Offsets, error) {
	topics, err := kafka.Describe(ctx, s.client.Client, s.topic)
	if err != nil {
		return nil, nil, err
	}
	all := kafka.PartitionsOf(topics)
	slices.SortFunc(all, func(a, b kafka.Partition) int { return int(a.Partition - b.Partition) })
	ends, err := kafka.ListAll(ctx, s.client.Client, kafka.HighWatermark, all)
	return all, ends, err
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
