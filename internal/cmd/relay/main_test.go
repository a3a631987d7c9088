package main

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafkatest"
)

func TestMain(m *testing.M) { kafkatest.Main(m) }

// A task is what some relays share: an input of Numbered records, an output and a group.
type task struct {
	*kafkatest.Cluster
	t               *testing.T
	from, to, group string
}

func newTask(t *testing.T, partitions int32, n int) *task {
	c := kafkatest.New(t)
	return &task{Cluster: c, t: t, from: c.Filled(partitions, n), to: c.Topic(1), group: kafkatest.Name()}
}

func (k *task) start(args ...string) *kafkatest.Relay {
	return k.Relay(append([]string{"-from", k.from, "-to", k.to, "-group", k.group}, args...)...)
}

// finish runs a relay to the end, and returns its standard error.
func (k *task) finish(code int, args ...string) string {
	k.t.Helper()
	r := k.start(append(args, "-until-end")...)
	require.Equal(k.t, code, r.Wait())
	return r.Stderr()
}

func (k *task) keys(topic string) (keys []string) {
	for _, r := range k.Read(topic) {
		keys = append(keys, string(r.Key))
	}
	return keys
}

func (k *task) awaitOutput(n int64) {
	k.t.Helper()
	kafkatest.Eventually(k.t, "enough is copied", func() bool { return k.Ends(k.to)[0] >= n })
}

func (k *task) committed() map[int32]int64 { return k.Committed(k.group, k.from) }

func onBothProtocols(t *testing.T, test func(t *testing.T, protocol string)) {
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			test(t, "-protocol="+protocol)
		})
	}
}

func TestSIGTERMMakesNoDuplicates(t *testing.T) {
	t.Parallel()
	onBothProtocols(t, func(t *testing.T, protocol string) {
		k := newTask(t, 4, 500)
		args := []string{protocol, "-workers", "8", "-work", "50ms", "-commit-interval", "1h", "-session-timeout", "12s"}
		old := k.start(args...)
		for range 2 { // a rolling restart
			old.AwaitReady()
			k.awaitOutput(k.Ends(k.to)[0] + 10)
			next := k.start(args...)
			next.AwaitReady()
			old.Stop()
			old = next
		}
		old.Stop()
		k.finish(0, protocol)
		require.Equal(t, slices.Sorted(slices.Values(k.keys(k.from))), slices.Sorted(slices.Values(k.keys(k.to))))
		require.Equal(t, k.Ends(k.from), k.committed())
	})
}

func TestSIGKILLLosesNothing(t *testing.T) {
	t.Parallel()
	k := newTask(t, 4, 1000)
	for range 3 {
		r := k.start("-workers", "8", "-work", "10ms", "-batch", "7", "-commit-interval", "10ms", "-session-timeout", "2s")
		k.awaitOutput(k.Ends(k.to)[0] + 100)
		r.Kill()
	}
	k.finish(0, "-session-timeout", "2s")
	require.Equal(t, slices.Sorted(slices.Values(k.keys(k.from))), slices.Compact(slices.Sorted(slices.Values(k.keys(k.to)))))
}

func TestSIGKILLBehindAHungRecordRedoesOnlyThatRecord(t *testing.T) {
	t.Parallel()
	onBothProtocols(t, func(t *testing.T, protocol string) {
		k := newTask(t, 1, 100)
		if k.Fake != nil && strings.HasSuffix(protocol, "consumer") {
			t.Skip("kfake takes 45 s to evict a member of this protocol")
		}
		r := k.start(protocol, "-workers", "4", "-hang-key", "0-3", "-commit-interval", "20ms", "-session-timeout", "2s")
		kafkatest.Eventually(t, "the rest is committed", func() bool {
			commit := k.Commits(k.group, k.from)[0]
			position, _ := ack.ParsePosition(commit.At, commit.Metadata)
			return position.Equal(ack.Position{Offset: 3, Done: []ack.Range{{From: 4, To: 100}}})
		})
		r.Kill()
		k.finish(0, protocol, "-session-timeout", "2s")
		require.Equal(t, []string{"0-3"}, k.keys(k.to)[99:])
	})
}

func TestHungRecordFailsLivenessAndIsLeftAtTheDrainLimit(t *testing.T) {
	t.Parallel()
	k := newTask(t, 1, 5)
	r := k.start("-hang-key", "0-2", "-max-age", "1s", "-drain", "100ms")
	body := r.AwaitStatus("/livez", http.StatusServiceUnavailable)
	for _, want := range []string{k.from, `"offset":2`, "work"} {
		require.Contains(t, body, want)
	}
	r.AwaitStatus("/readyz", http.StatusServiceUnavailable)
	r.AwaitStatus("/startupz", http.StatusOK)
	r.Stop()
	require.Equal(t, map[int32]int64{0: 2}, k.committed())
}
