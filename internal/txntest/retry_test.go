package txntest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

// runWithAborts relays the input with two transactions that abort after their records are written.
func (s *setup) runWithAborts(hooks ...kgo.Hook) {
	refused := s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.RebalanceInProgress, Count: 2})
	config := s.config(s.Conn())
	config.UntilEnd, config.Hooks = true, func(string) []kgo.Hook { return hooks }
	require.NoError(s.t, s.run(stream.To(source.Kafka(config), s.once())))
	require.Equal(s.t, 2, refused.Hits())
}

func TestAbortedOutputsAreWrittenAgainWhole(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Fake(t), 1, 200, 10)
	s.runWithAborts()
	s.requireOutputs(1, nil)
}

// A sealer is a hook that changes records, as one that encrypts them would.
type sealer struct{}

func (sealer) OnProduceRecordBuffered(r *kgo.Record) {
	r.Value = append([]byte("+"), r.Value...)
	r.Headers[0].Value = append([]byte("+"), r.Headers[0].Value...)
}

func TestAHookChangesAnAbortedOutputOnce(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.Fake(t), 1, 0, 1)
	s.Produce(&kgo.Record{Topic: s.from, Value: []byte("value"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("header")}}})
	s.runWithAborts(sealer{})
	outputs := s.Read(s.to)
	require.Len(t, outputs, 1)
	require.Equal(t, "+value", string(outputs[0].Value))
	require.Equal(t, "+header", string(outputs[0].Headers[0].Value))
}
