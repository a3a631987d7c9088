package txntest

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestMain(m *testing.M) {
	slog.SetLogLoggerLevel(slog.LevelError)
	kafkatest.Main(m)
}

type records = stream.Stream[*kgo.Record]

// A setup is an input topic of numbered records, an output topic and a group.
type setup struct {
	*kafkatest.Cluster
	t                *testing.T
	from, to, group  string
	partitions, each int
}

func newSetup(t *testing.T, c *kafkatest.Cluster, partitions, each, keys int) *setup {
	s := &setup{Cluster: c, t: t, from: c.Topic(int32(partitions)), to: c.Topic(2), group: kafkatest.Name(), partitions: partitions, each: each}
	for p := range int32(partitions) {
		c.Produce(kafkatest.Numbered(s.from, p, each, keys)...)
	}
	return s
}

func (s *setup) config(conn []kgo.Opt) source.Config {
	return source.Config{Conn: conn, Group: s.group, Topics: []string{s.from}}
}

func (s *setup) endless(opts ...kgo.Opt) records { return source.Kafka(s.config(s.Conn(opts...))) }

func (s *setup) finite(conn []kgo.Opt) records {
	config := s.config(conn)
	config.UntilEnd = true
	return source.Kafka(config)
}

func (s *setup) once(opts ...sink.Option) stream.Sink[*kgo.Record] {
	return sink.ExactlyOnce(kafkatest.Name(), sink.Records(s.to), opts...)
}

func (s *setup) run(p *stream.Pipeline) error { return kafkatest.Start(s.t, p).Wait() }

func number(r *kgo.Record) int {
	n, _ := strconv.Atoi(string(r.Value))
	return n
}

// requireOutputs checks that the output topic has each input that passes, copies times in a row and in order by key.
func (s *setup) requireOutputs(copies int, passes func(n int) bool) {
	s.t.Helper()
	want, got := map[string][]int{}, map[string][]int{}
	for _, r := range s.Read(s.from) {
		for range copies {
			if passes == nil || passes(number(r)) {
				want[string(r.Key)] = append(want[string(r.Key)], number(r))
			}
		}
	}
	for _, r := range s.Read(s.to) {
		got[string(r.Key)] = append(got[string(r.Key)], number(r))
	}
	for key := range want {
		require.Equal(s.t, want[key], got[key], "key %s", key)
	}
	require.Len(s.t, got, len(want))
}

// requireNoneOpen checks that no transaction blocks the readers of the output topic. One that was left open would stay
// for longer than the test's patience only if its timeout is above that.
func (s *setup) requireNoneOpen() {
	s.t.Helper()
	kafkatest.Eventually(s.t, "no transaction is open", func() bool {
		stable, err := s.Admin.ListCommittedOffsets(s.Context(), s.to)
		ends := s.Ends(s.to)
		return err == nil && stable[s.to][0].Offset == ends[0] && stable[s.to][1].Offset == ends[1]
	})
}

// awaitWritten waits until the output topic has n offsets, committed or not.
func (s *setup) awaitWritten(n int64) {
	kafkatest.Eventually(s.t, fmt.Sprint(n, " are written"), func() bool { ends := s.Ends(s.to); return ends[0]+ends[1] >= n })
}

func (s *setup) committed() (sum int64) {
	for _, offset := range s.Committed(s.group, s.from) {
		sum += offset
	}
	return sum
}

func times(n int) func(context.Context, *kgo.Record) ([]*kgo.Record, error) {
	return func(_ context.Context, r *kgo.Record) (copies []*kgo.Record, _ error) {
		for range n {
			copies = append(copies, r)
		}
		return copies, nil
	}
}

// holding passes records on, but keeps those that match until release is closed.
func holding(match func(*kgo.Record) bool, release <-chan struct{}) func(context.Context, *kgo.Record) (*kgo.Record, error) {
	return func(ctx context.Context, r *kgo.Record) (*kgo.Record, error) {
		if !match(r) {
			return r, nil
		}
		select {
		case <-release:
			return r, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func is(n int) func(*kgo.Record) bool { return func(r *kgo.Record) bool { return number(r) == n } }
