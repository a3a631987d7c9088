package sink_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/stream"
)

func TestRecordsAroundTheSizeLimitAreWrittenOrFailAlone(t *testing.T) {
	t.Parallel()
	const limit = 20_000
	r := newRoute(t, kafkatest.New(t), fmt.Sprint("max.message.bytes=", limit))
	var records []*kgo.Record
	for size := limit; size > limit-130; size-- {
		records = append(records, noise(size))
	}
	r.put(records...)
	var failures kafkatest.Journal[*stream.Failure]
	require.NoError(t, r.copy(stream.OnFailure(stream.Ignore(failures.Add))))
	for _, failure := range failures.All() {
		require.ErrorIs(t, failure, kerr.MessageTooLarge)
	}
	require.InDelta(t, 85, failures.Len(), 15, "a batch of one takes 72 bytes beyond the value")
	require.Equal(t, contents(records[failures.Len():]...), contents(r.Read(r.to)...))
}

func TestTenMegabyteRecordsPassASmallerBudget(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.New(t), "max.message.bytes=11000000")
	records := []*kgo.Record{noise(10), noise(10 << 20), {Value: make([]byte, 10<<20)}, {Value: make([]byte, 10<<20)}, noise(10)}
	r.putWith(kgo.SnappyCompression(), records...)
	require.NoError(t, r.copy(stream.Budget(1000, 4<<20)))
	require.Equal(t, contents(records...), contents(r.Read(r.to)...))
}

func TestLimitIsNotGuessedAfterAPassingError(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.Fake(t), "max.message.bytes=3000000")
	r.put(noise(2 << 20))
	r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.UnknownServerError})
	require.NoError(t, r.copy())
}

func TestLimitOfATopicWhoseSettingsAreForbiddenIsTheClients(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.Fake(t), "max.message.bytes=3000000")
	r.put(noise(2 << 20))
	r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	require.ErrorContains(t, r.copy(), "ProducerBatchMaxBytes")
	r.conn = append(r.conn, kgo.ProducerBatchMaxBytes(3_000_000))
	require.NoError(t, r.copy())
}

func TestRecordAtTheSizeLimitGetsItsDeadLetterOrAClearError(t *testing.T) {
	t.Parallel()
	r, record := newRoute(t, kafkatest.New(t), "max.message.bytes=20000"), noise(19_990)
	r.put(record)
	err := r.copy(r.deadLetters())
	require.ErrorIs(t, err, kerr.MessageTooLarge)
	require.ErrorContains(t, err, fmt.Sprintf("topic %q allows 20000", r.dlq))
	require.ErrorContains(t, err, "partition 0 offset 0")
	require.Zero(t, r.committed())
	r.dlq = r.Topic(1, "max.message.bytes=22000")
	require.NoError(t, r.copy(r.deadLetters()))
	require.Equal(t, contents(record), contents(r.letters()[0].Record))
}
