package main

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
)

func newShareTask(t *testing.T, lock time.Duration, n int) *task {
	t.Parallel()
	c, group := kafkatest.NewShare(t, lock)
	return &task{Cluster: c, t: t, from: c.Filled(1, n), to: c.Topic(1), group: group}
}

func (k *task) share(args ...string) *kafkatest.Relay {
	return k.start(append([]string{"-mode", "share", "-on-failure", "skip"}, args...)...)
}

func TestFourShareRelaysAllWorkOnOnePartition(t *testing.T) {
	k := newShareTask(t, 30*time.Second, 0)
	var outputs, copied []string
	var relays []*kafkatest.Relay
	for range 4 {
		k.to = k.Topic(1)
		outputs, relays = append(outputs, k.to), append(relays, k.share("-workers", "2", "-work", "20ms"))
	}
	for _, r := range relays {
		r.AwaitReady()
	}
	k.Produce(kafkatest.Numbered(k.from, 0, 1000, 1000)...)
	k.AwaitNoShareLag(k.group, k.from)
	for i, r := range relays {
		r.Stop()
		keys := k.keys(outputs[i])
		require.NotEmpty(t, keys, "relay %d got no work", i)
		copied = append(copied, keys...)
	}
	require.ElementsMatch(t, k.keys(k.from), copied)
}

func TestRecordOfAKilledShareRelayGoesToAnother(t *testing.T) {
	k := newShareTask(t, 2*time.Second, 100)
	first := k.share("-workers", "4", "-hang-key", "0-3")
	k.awaitOutput(99)
	second := k.share()
	second.AwaitReady()
	require.NotContains(t, k.keys(k.to), "0-3")
	first.Kill()
	k.AwaitNoShareLag(k.group, k.from)
	second.Stop()
	require.ElementsMatch(t, k.keys(k.from), slices.Compact(slices.Sorted(slices.Values(k.keys(k.to)))))
}

func TestKilledShareRelaysLoseNothing(t *testing.T) {
	k := newShareTask(t, 2*time.Second, 3000)
	for range 3 {
		r := k.share("-workers", "8", "-work", "10ms", "-batch", "7")
		k.awaitOutput(k.Ends(k.to)[0] + 100)
		r.Kill()
	}
	last := k.share("-workers", "64")
	k.AwaitNoShareLag(k.group, k.from)
	last.Stop()
	require.Equal(t, slices.Sorted(slices.Values(k.keys(k.from))), slices.Compact(slices.Sorted(slices.Values(k.keys(k.to)))))
}

func TestShareRelayRunsACallLongerThanTheLockOnce(t *testing.T) {
	k := newShareTask(t, 2*time.Second, 2)
	relays := []*kafkatest.Relay{k.share("-workers", "4", "-work", "5s"), k.share("-workers", "4", "-work", "5s")}
	k.AwaitNoShareLag(k.group, k.from)
	for _, r := range relays {
		r.Stop()
	}
	require.ElementsMatch(t, k.keys(k.from), k.keys(k.to))
}

func TestShareRelayGoesThroughItsProxy(t *testing.T) {
	k := newShareTask(t, 30*time.Second, 1)
	proxy := k.Proxy()
	fetch := proxy.Hold(kafkatest.Request, kmsg.ShareFetch, 1)
	r := k.share("-via", proxy.Via())
	fetch.Await(1)
	fetch.Release()
	k.AwaitNoShareLag(k.group, k.from)
	r.Stop()
}

func TestShareRelayNeedsAPolicyAndHasNoEnd(t *testing.T) {
	k := newShareTask(t, 30*time.Second, 0)
	for want, r := range map[string]*kafkatest.Relay{"OnFailure": k.start("-mode", "share"), "do not apply": k.share("-until-end")} {
		require.Equal(t, 1, r.Wait())
		require.Contains(t, r.Stderr(), want)
	}
}
