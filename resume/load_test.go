package resume_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/resume"
)

// crowded has a store of 10,000 entries on 3 partitions, at whose ends are the positions 7, 8 and 9.
func crowded(t *testing.T) (*scene, *kafkatest.Proxy) {
	c := kafkatest.New(t)
	s, proxy := sceneOn(t, c, c.Filled(3, 10), compacted(c, 3)), c.Proxy()
	var records []*kgo.Record
	for i := range 10_000 {
		r := s.record(int32(i), 1)
		if i >= 9997 {
			r = s.record(int32(i%3), 7+i%3)
		}
		r.Partition = int32(i % 3)
		records = append(records, r)
	}
	c.Produce(records...)
	s.Store = resume.Topic(s.kept, proxy.Conn()...)
	return s, proxy
}

func startup(job *kafkatest.Job) (int, string) {
	answer := httptest.NewRecorder()
	health.Handler(job.Pipeline).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/startupz", nil))
	return answer.Code, answer.Body.String()
}

func TestTheSourceWaitsForTheWholeLoad(t *testing.T) {
	t.Parallel()
	for name, trap := range map[string]func(*kafkatest.Proxy, kafkatest.Way, kmsg.Key, int) *kafkatest.Trap{
		"delayed": (*kafkatest.Proxy).Hold, "failing": (*kafkatest.Proxy).Drop,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, proxy := crowded(t)
			fetches := trap(proxy, kafkatest.Reply, kmsg.Fetch, kafkatest.Every)
			in := s.inbox()
			if fetches.Await(1); name == "failing" {
				fetches.Await(5)
			}
			code, _ := startup(in.Job)
			require.Equal(t, http.StatusServiceUnavailable, code)
			require.NoError(t, health.Live(in.Snapshot()))
			require.Zero(t, in.Len())
			fetches.Release()
			require.ElementsMatch(t, []int64{7, 8, 9, 8, 9, 9}, in.Offsets(6))
			in.Await("it has started", func(s health.Snapshot) bool { return health.Started(s) == nil })
		})
	}
}

func TestStartupShowsTheProgressOfTheLoad(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"alone", "in a group"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, 1, 5)
			if mode != "alone" {
				s.inGroup()
			}
			s.Produce(s.record(0, 1), s.record(0, 2))
			end := s.Begin(s.record(0, 3))
			in := s.inbox()
			in.Await("the load has come to the open transaction", func(health.Snapshot) bool {
				code, body := startup(in.Job)
				return code == http.StatusServiceUnavailable && regexp.MustCompile(`positions: loading: 2 of [3-9]`).MatchString(body)
			})
			end(kgo.TryCommit)
			require.Equal(t, []int64{3, 4}, in.Offsets(2))
		})
	}
}

func TestAStopEndsALoadThatWaits(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 5)
	s.Begin(s.record(0, 3))
	in := s.inbox()
	in.Await("it loads", func(s health.Snapshot) bool { return strings.Contains(fmt.Sprint(s.Conditions), "loading: 0 of") })
	in.Stop()
	require.Zero(t, in.Len())
}

// load returns the offset that a session that writes nothing finds for partition 0, or -1.
func (s *scene) load(ctx context.Context) (int64, error) {
	key := resume.Key{Topic: s.topic}
	positions, err := s.open(resume.Consumer{Name: s.Name, Shared: true}).Load(ctx, []resume.Key{key})
	if p, ok := positions[key]; ok {
		return p.Offset, err
	}
	return -1, err
}

func TestALoadReachesTheEndOfAnyLog(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		write func(*scene)
		want  int64
	}{
		"empty":                   {func(*scene) {}, -1},
		"ends in a commit":        {func(s *scene) { s.Begin(s.record(0, 4))(kgo.TryCommit) }, 4},
		"ends in an abort":        {func(s *scene) { s.Produce(s.record(0, 2)); s.Begin(s.record(0, 4))(kgo.TryAbort) }, 2},
		"starts above 0":          {func(s *scene) { s.Produce(s.record(0, 1), s.record(0, 2), s.record(0, 3)); s.Trim(s.kept, 0, 2) }, 3},
		"is empty above 0":        {func(s *scene) { s.Produce(s.record(0, 1)); s.Trim(s.kept, 0, 1) }, -1},
		"ends in a tombstone":     {func(s *scene) { s.Produce(s.record(0, 1), &kgo.Record{Topic: s.kept, Key: []byte(s.key(0))}) }, -1},
		"holds foreign records":   {func(s *scene) { s.Produce(s.record(0, 1), &kgo.Record{Topic: s.kept, Value: []byte("?")}) }, 1},
		"has a damaged old value": {func(s *scene) { s.Produce(s.record(0, -5), s.record(0, 6)) }, 6},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.New(t)
			s := sceneOn(t, c, "in", c.Topic(1, "retention.ms=-1", "retention.bytes=-1"))
			test.write(s)
			got, err := s.load(s.Context())
			require.NoError(t, err)
			require.Equal(t, test.want, got)
		})
	}
}

func TestALoadPassesACompactedTail(t *testing.T) {
	t.Parallel()
	c := kafkatest.Fake(t)
	s := sceneOn(t, c, "in", c.Topic(1, "cleanup.policy=compact", "delete.retention.ms=0"))
	for offset := range 5 {
		s.Produce(s.record(0, offset))
	}
	s.Produce(s.record(1, 1))
	s.Produce(&kgo.Record{Topic: s.kept, Key: []byte(s.key(1)), Timestamp: time.Now().Add(-time.Hour)})
	s.Begin(s.record(0, 9))(kgo.TryAbort)
	c.Fake.Compact()
	require.Less(t, len(s.Read(s.kept)), 3, "the log has been compacted")
	got, err := s.load(s.Context())
	require.NoError(t, err)
	require.EqualValues(t, 4, got)
}

func TestALoadDoesNotStopShortAtAnOpenTransaction(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	s.Produce(s.record(0, 1))
	end := s.Begin(s.record(1, 1))
	s.Produce(s.record(0, 2))
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := s.load(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	end(kgo.TryAbort)
	got, err := s.load(s.Context())
	require.NoError(t, err)
	require.EqualValues(t, 2, got)
}

func TestAnUnreadablePositionStopsTheRun(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 3)
	s.Produce(&kgo.Record{Topic: s.kept, Key: []byte(s.key(0)), Value: []byte(`{"v":2,"offset":1}`)})
	in := s.inbox()
	require.ErrorContains(t, in.Wait(), "it is of version 2")
	require.Zero(t, in.Len())
}
