package resume_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/stream"
)

func (s *scene) checkpoints(interval time.Duration) *resume.Checkpoints {
	c, err := resume.Open(s.Context(), s.Store, resume.Consumer{Name: s.Name, Conn: s.Config.Conn}, interval)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

func (s *scene) opaque(c *resume.Checkpoints, key string) string {
	position, err := c.Load(s.Context(), key)
	require.NoError(s.t, err)
	return string(position)
}

func TestUpdatesFromManyGoroutinesAreThrottledAndEachAnswered(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	c := s.checkpoints(time.Hour)
	var results kafkatest.Journal[error]
	var writers sync.WaitGroup
	for i := range 4 {
		require.Empty(t, s.opaque(c, fmt.Sprint(i)))
		writers.Go(func() {
			var position []byte
			for n := range 100 {
				position = fmt.Append(position[:0], i, n)
				c.Update(fmt.Sprint(i), position, results.Add)
			}
			clear(position)
		})
	}
	writers.Wait()
	require.Zero(t, results.Len())
	require.NoError(t, c.Close(s.Context()))
	require.NoError(t, c.Close(s.Context()))
	require.Equal(t, make([]error, 400), results.All())
	require.Len(t, s.Read(s.kept), 1+4+4, "the claims, and one position for each key")
	c.Update("0", []byte("late"), results.Add)
	require.ErrorIs(t, results.All()[400], resume.ErrClosed)
	require.Equal(t, "2 99", s.opaque(s.checkpoints(0), "2"))
}

func TestBadUpdatesAreNamed(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	for want, position := range map[string][]byte{"has 0 bytes": nil, "has 262145 bytes": make([]byte, resume.MaxOpaque+1), "call Load first": {1}} {
		c := s.checkpoints(0)
		c.Update("key", position, func(err error) { assert.ErrorContains(t, err, want) })
		require.ErrorContains(t, c.Close(s.Context()), want)
	}
}

func TestLoadWaitsOutAFailingStore(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	first := s.checkpoints(0)
	s.opaque(first, "key")
	first.Update("key", []byte("here"), nil)
	require.NoError(t, first.Close(s.Context()))
	proxy := s.Proxy()
	s.Config.Conn = proxy.Conn(kgo.RequestRetries(0))
	proxy.Drop(kafkatest.Reply, kmsg.Fetch, 4)
	require.Equal(t, "here", s.opaque(s.checkpoints(0), "key"))
}

// own is a source that emits nothing, and hands its checkpoints to the test.
type own struct{ *resume.Checkpoints }

func (own) Read(ctx context.Context, _ *stream.Emitter[int]) error { <-ctx.Done(); return nil }

func (s *scene) ownSource() (*kafkatest.Job, *resume.Checkpoints) {
	var opened kafkatest.Journal[*resume.Checkpoints]
	store, consumer := s.Store, resume.Consumer{Name: s.Name, Conn: s.Config.Conn}
	job := kafkatest.Start(s.t, stream.To(stream.From(stream.SourceSpec[int]{Open: func(ctx context.Context) (stream.Reader[int], error) {
		c, err := resume.Open(ctx, store, consumer, 20*time.Millisecond)
		opened.Add(c)
		return own{c}, err
	}}), stream.Discard[int]()))
	job.Await("it is ready", ready)
	s.opaque(opened.All()[0], "key")
	return job, opened.All()[0]
}

func TestAnOutageOfTheStoreFailsTheReadinessOfAnOwnSource(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	proxy := s.Proxy()
	s.Config.Conn = proxy.Conn()
	job, c := s.ownSource()
	var results kafkatest.Journal[error]
	heal := proxy.Refuse()
	c.Update("key", []byte("1"), results.Add)
	job.Await("readiness fails", waitingFor("commit"))
	require.Zero(t, results.Len())
	heal()
	job.Await("it is ready", ready)
	require.Equal(t, []error{nil}, results.All())
	job.Stop()
	require.Equal(t, "1", s.opaque(s.checkpoints(0), "key"))
}

func TestASecondInstanceStopsAnOwnSource(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	job, c := s.ownSource()
	s.checkpoints(0)
	var results kafkatest.Journal[error]
	c.Update("key", []byte("1"), results.Add)
	var fenced *resume.FencedError
	require.ErrorAs(t, job.Wait(), &fenced)
	require.ErrorAs(t, errors.Join(results.All()...), &fenced)
}
