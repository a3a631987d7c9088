package kafkatest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/chans"
	"github.com/weir/weir/stream"
)

// A Job is a pipeline that runs in the background of a test, and is aborted with it.
type Job struct {
	*stream.Pipeline
	Cancel context.CancelFunc

	t    testing.TB
	done chan struct{}
	err  error
}

// Start runs the pipeline.
func Start(t testing.TB, p *stream.Pipeline) *Job {
	ctx, cancel := context.WithCancel(context.Background())
	j := &Job{Pipeline: p, Cancel: cancel, t: t, done: make(chan struct{})}
	go func() {
		defer close(j.done)
		j.err = p.Run(ctx)
	}()
	t.Cleanup(func() {
		cancel()
		p.Abort()
		<-j.done
	})
	return j
}

// Wait returns Run's result.
func (j *Job) Wait() error {
	j.t.Helper()
	select {
	case <-j.done:
	case <-time.After(Patience):
		require.FailNow(j.t, "Run did not return", "%+v", j.Snapshot())
	}
	return j.err
}

// Stop drains the pipeline, which must then end without an error.
func (j *Job) Stop() {
	j.t.Helper()
	j.Cancel()
	require.NoError(j.t, j.Wait())
}

// Await waits until the pipeline's state meets the condition. Run must not return before.
func (j *Job) Await(what string, condition func(health.Snapshot) bool) {
	j.t.Helper()
	Eventually(j.t, what, func() bool {
		if chans.Closed(j.done) {
			require.FailNow(j.t, "Run returned before "+what, "%v", j.err)
		}
		return condition(j.Snapshot())
	})
}

// AwaitPartitions waits until the pipeline is ready and owns n partitions.
func (j *Job) AwaitPartitions(n int) {
	j.t.Helper()
	j.Await("it is ready with its partitions", func(s health.Snapshot) bool { return health.Ready(s) == nil && len(s.Partitions) == n })
}
