package resume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

func (s *topicSession) Save(ctx context.Context, positions map[Key]Position) error {
	if err := s.saving.LockWithin(ctx); err != nil {
		return err
	}
	defer s.saving.Unlock()
	if s.writer == nil {
		// A new producer fences any other with its id, so first make sure that we have not been replaced.
		err := s.claims.verify(ctx, nil)
		if err == nil {
			err = s.openWriter(ctx)
		}
		if err != nil {
			return s.explain(err)
		}
	}
	err := s.writer.BeginTransaction()
	if err == nil {
		err = s.Stage(ctx, s.writer.Client, positions)
	}
	if err == nil {
		err = s.explain(s.writer.EndTransaction(ctx, kgo.TryCommit))
	}
	if err == nil {
		return nil
	}
	// Saving twice does no harm, so any failure, of known outcome or not, is met with a new producer.
	s.closeWriter(ctx)
	if fenced, ok := errors.AsType[*FencedError](s.claims.verify(ctx, slices.Collect(maps.Keys(positions)))); ok {
		return fenced
	}
	return err
}

// Stage writes the positions in the producer's open transaction, which may be committed only if it returns nil.
func (s *topicSession) Stage(ctx context.Context, producer *kgo.Client, positions map[Key]Position) error {
	var records []*kgo.Record
	for key, position := range positions {
		records = append(records, newRecord(s.topic, recordKey(s.Name, key), positionValue{formatVersion, position}))
	}
	if err := kafka.ProduceAll(ctx, producer, slices.Values(records)); err != nil {
		return s.explain(err)
	}
	return s.explain(s.claims.verify(ctx, slices.Collect(maps.Keys(positions))))
}

func (s *topicSession) openWriter(ctx context.Context) error {
	id := "weir-resume/" + s.topic + "/" + keyPrefix(s.Name)
	if s.Shared {
		id += s.owner
	}
	writer, err := s.newClient(fmt.Sprint("resume-writer-", s.writers),
		kgo.TransactionalID(id), kgo.TransactionTimeout(saveTimeout), kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
	if err != nil {
		return err
	}
	s.writers++
	if err := kafka.InitProducer(ctx, writer.Client); err != nil {
		writer.Shut(ctx)
		return fmt.Errorf("transactional id %q: %w", id, err)
	}
	s.writer = writer
	return nil
}

func (s *topicSession) closeWriter(ctx context.Context) {
	if s.writer == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 250*time.Millisecond) // a run waits only 1 s past ctx
	defer cancel()
	if s.writer.AbortBufferedRecords(ctx) == nil {
		_ = s.writer.EndTransaction(ctx, kgo.TryAbort) // if it fails, the next producer or the timeout aborts
	}
	s.writer.Shut(ctx)
	s.writer = nil
}

// explain names the store in an error, and marks what no retry can mend.
func (s *topicSession) explain(err error) error {
	if _, fenced := errors.AsType[*FencedError](err); err == nil || fenced {
		return err
	}
	err = fmt.Errorf("resume: topic %q: %w", s.topic, err)
	for _, lasting := range []error{
		kerr.TopicAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed, kerr.SaslAuthenticationFailed,
		kerr.ClusterAuthorizationFailed, // the answer to a producer that may write to no topic
		kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.UnknownTopicID,
	} {
		if errors.Is(err, lasting) {
			return stream.Permanent(err)
		}
	}
	return err
}
