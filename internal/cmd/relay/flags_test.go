package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
)

func TestBadArgumentsExitOne(t *testing.T) {
	t.Parallel()
	valid := []string{"-brokers", kafkatest.ClosedPort(t), "-from", "a", "-group", "g"}
	for want, args := range map[string][]string{
		"are required":          {"-from", ""},
		"not defined: -nothing": {"-nothing"},
		`argument "stray"`:      {"stray"},
		"-mode":                 {"-mode", "twice"},
		"-on-failure":           {"-on-failure", "shrug"},
		"-on-lost-data":         {"-on-lost-data", "shrug"},
		"-workers":              {"-workers", "0"},
		"-copies":               {"-copies", "-1"},
		"-max-age":              {"-max-age", "soon"},
		"MaxAge is -1s":         {"-max-age", "-1s"},
		"Drain is -1s":          {"-drain", "-1s"},
		"CommitInterval is -1s": {"-commit-interval", "-1s"},
		`topic is "a b"`:        {"-to", "a b"},
		"invalid port":          {"-listen", "127.0.0.1:99999"},
	} {
		r := kafkatest.StartRelay(t, slices.Concat(valid, args)...)
		require.Equal(t, 1, r.Wait(), want)
		_, message, _ := strings.Cut(r.Stderr(), "relay: ")
		require.Contains(t, message, want)
	}
	require.Zero(t, kafkatest.StartRelay(t, "-h").Wait())
}

func TestSIGTERMWhileConnectingExitsZero(t *testing.T) {
	t.Parallel()
	r := kafkatest.New(t).Relay("-brokers", kafkatest.ClosedPort(t), "-from", "a", "-group", "g", "-until-end")
	r.AwaitStatus("/startupz", http.StatusServiceUnavailable)
	r.AwaitStatus("/livez", http.StatusOK)
	r.Stop()
}

func TestWithoutAnOutputRecordsAreOnlyAcked(t *testing.T) {
	t.Parallel()
	k := newTask(t, 2, 10)
	k.finish(0, "-to", "", "-mode", "at-least-once", "-max-age", "0")
	require.Equal(t, k.Ends(k.from), k.committed())
	require.Empty(t, k.keys(k.to))
}

func TestDropKeyCopiesAndBatch(t *testing.T) {
	t.Parallel()
	k := newTask(t, 1, 2)
	k.Produce(&kgo.Record{Topic: k.from, Value: []byte("2"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("x")}}})
	k.finish(0, "-drop-key", "0-1", "-copies", "2", "-batch", "3")
	var got []string
	for _, r := range k.Read(k.to) {
		got = append(got, fmt.Sprintf("%s %s %s", r.Key, r.Value, r.Headers))
	}
	require.Equal(t, []string{"0-0 0 [{copy 0}]", "0-0 0 [{copy 1}]", " 2 [{h x} {copy 0}]", " 2 [{h x} {copy 1}]"}, got)
	require.Equal(t, map[int32]int64{0: 3}, k.committed())
}

func TestWorkersKeepEachKeysOrder(t *testing.T) {
	t.Parallel()
	k := newTask(t, 1, 0)
	k.Produce(kafkatest.Numbered(k.from, 0, 1000, 10)...)
	k.finish(0, "-workers", "16", "-work", "1ms")
	byKey := func(topic string) map[string][]string {
		values := map[string][]string{}
		for _, r := range k.Read(topic) {
			values[string(r.Key)] = append(values[string(r.Key)], string(r.Value))
		}
		return values
	}
	require.Equal(t, byKey(k.from), byKey(k.to))
}

func TestFailKeyUnderEachPolicy(t *testing.T) {
	t.Parallel()
	for policy, want := range map[string]struct {
		code            int
		commit          int64
		copied, letters []string
	}{
		"stop":        {1, 1, []string{"0-0"}, nil},
		"skip":        {0, 3, []string{"0-0", "0-2"}, nil},
		"dead-letter": {0, 3, []string{"0-0", "0-2"}, []string{"0-1"}},
	} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			k := newTask(t, 1, 3)
			dlq := k.NamedTopic(k.from+".dlq", 1)
			stderr := k.finish(want.code, "-fail-key", "0-1", "-on-failure", policy)
			require.Equal(t, want.code == 1, strings.Contains(stderr, fmt.Sprintf(`stage "work" failed on topic %q partition 0 offset 1`, k.from)))
			require.Equal(t, want.commit, k.committed()[0])
			require.Equal(t, want.copied, k.keys(k.to))
			require.Equal(t, want.letters, k.keys(dlq))
		})
	}
}

func TestLostDataStopsUnlessToldToContinue(t *testing.T) {
	t.Parallel()
	k := newTask(t, 1, 5)
	k.Commit(k.group, k.from, 0, 1, "")
	k.Trim(k.from, 0, 3)
	require.Contains(t, k.finish(1), "from 1 up to 3")
	require.Contains(t, k.finish(0, "-on-lost-data", "continue"), "offsets=2")
	require.Equal(t, []string{"0-3", "0-4"}, k.keys(k.to))
}
