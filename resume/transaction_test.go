package resume_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

type wrapper = func(string, stream.Sink[*kgo.Record], ...sink.Option) stream.Sink[*kgo.Record]

// transactions runs a test for each transactional sink, alone and in a group, with 2 partitions of 10 records.
func transactions(t *testing.T, test func(t *testing.T, s *scene, to string, once func() stream.Sink[*kgo.Record])) {
	for name, wrap := range map[string]wrapper{"ExactlyOnce": sink.ExactlyOnce[*kgo.Record], "AllOrNothing": sink.AllOrNothing[*kgo.Record]} {
		for _, mode := range []string{"alone", "in a group"} {
			t.Run(name+" "+mode, func(t *testing.T) {
				t.Parallel()
				s := newScene(t, 2, 10)
				if mode != "alone" {
					s.inGroup()
				}
				to := s.Topic(1)
				test(t, s, to, func() stream.Sink[*kgo.Record] { return wrap(kafkatest.Name(), sink.Records(to)) })
			})
		}
	}
}

func (s *scene) requireCopied(to string) {
	s.t.Helper()
	keys := func(topic string) (all []string) {
		for _, r := range s.Read(topic) {
			all = append(all, string(r.Key))
		}
		return all
	}
	require.ElementsMatch(s.t, keys(s.topic), keys(to))
}

func TestPositionsAreInTheTransactionOfTheOutputs(t *testing.T) {
	t.Parallel()
	transactions(t, func(t *testing.T, s *scene, to string, once func() stream.Sink[*kgo.Record]) {
		failing := stream.Tap(s.finite(), func(_ context.Context, r *kgo.Record) error {
			if r.Partition == 1 && r.Offset == 6 {
				return errors.New("no")
			}
			return nil
		})
		require.Error(t, stream.To(failing, once()).Run(s.Context()))
		require.EqualValues(t, len(s.Read(to)), max(s.stored(0), 0)+max(s.stored(1), 0))
		for range 2 {
			require.NoError(t, stream.To(s.finite(), once()).Run(s.Context()))
			s.requireCopied(to)
		}
		writers := map[int64]bool{}
		for _, r := range s.Read(to) {
			writers[r.ProducerID] = true
		}
		for _, r := range s.Read(s.kept) {
			require.Equal(t, r.Attrs.IsTransactional(), writers[r.ProducerID], "%s", r.Key)
		}
		if s.Group != "" {
			s.AwaitNoLag(s.Group, s.topic)
		}
	})
}

func TestAFencedInstanceCommitsNoOutputs(t *testing.T) {
	t.Parallel()
	transactions(t, func(t *testing.T, s *scene, to string, once func() stream.Sink[*kgo.Record]) {
		proxy := s.Proxy()
		s.Store = resume.Topic(s.kept, s.Cluster.Conn()...)
		s.Config.Conn = proxy.Conn()
		outputs := proxy.Hold(kafkatest.Reply, kmsg.Produce, kafkatest.Every)
		job := kafkatest.Start(t, stream.To(s.finite(), once()))
		outputs.Await(1)
		usurper := s.open(resume.Consumer{Name: s.Name + s.Group, Shared: s.Group != ""})
		require.NoError(t, usurper.Fence(s.Context(), []resume.Key{{Topic: s.topic}, {Topic: s.topic, Partition: 1}}))
		outputs.Release()
		if err := job.Wait(); err != nil || s.Group == "" { // a member that has more to read takes its partitions back
			var fenced *resume.FencedError
			require.ErrorAs(t, err, &fenced)
			require.Empty(t, s.Read(to))
			require.NoError(t, stream.To(s.finite(), once()).Run(s.Context()))
		}
		s.requireCopied(to)
		claims := slices.DeleteFunc(s.Read(s.kept), func(r *kgo.Record) bool { return !bytes.HasSuffix(r.Key, []byte("#owner")) })
		require.Greater(t, len(claims), 4, "the partitions were claimed a third time before anything was committed")
	})
}

func TestPositionsKeepToOnePartitionWhateverTheSinksPartitioner(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	s, to := sceneOn(t, c, c.Topic(1), compacted(c, 3)), c.Topic(1)
	s.Config.Conn = c.Conn(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	job := kafkatest.Start(t, stream.To(source.Kafka(s.Config), sink.ExactlyOnce(kafkatest.Name(), sink.Records(to))))
	for i := range int64(3) {
		s.fill(0, 1)
		job.Await("it is committed", committed(i+1))
	}
	used := map[int32]bool{}
	for _, r := range s.Read(s.kept) {
		if string(r.Key) == s.key(0) {
			used[r.Partition] = true
		}
	}
	require.Len(t, used, 1)
}

type elsewhere struct{ resume.Store }

func TestATransactionRefusesAStoreOutsideKafka(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	s.Store = elsewhere{s.Store}
	require.ErrorContains(t, stream.To(s.finite(), sink.ExactlyOnce("id", sink.Records("to"))).Run(s.Context()), "use resume.Topic")
}
