//go:build unix

package txntest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
)

// trickle keeps writing numbered records until the function that it returns is called.
func (s *setup) trickle() (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for n := 0; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			var batch []*kgo.Record
			for range 20 {
				key := rand.IntN(200)
				batch = append(batch, &kgo.Record{
					Topic: s.from, Partition: int32(key % s.partitions), Key: fmt.Append(nil, key), Value: []byte(strconv.Itoa(n)),
				})
				n++
			}
			assert.NoError(s.t, s.Client.ProduceSync(context.Background(), batch...).FirstErr())
		}
	})
	stop = func() { cancel(); writer.Wait() }
	s.t.Cleanup(stop)
	return stop
}

// awaitProgress waits until every partition's commit has moved on.
func (s *setup) awaitProgress(what string) {
	s.t.Helper()
	before := s.Committed(s.group, s.from)
	kafkatest.Eventually(s.t, "all partitions move "+what, func() bool {
		now := s.Committed(s.group, s.from)
		for p := range int32(s.partitions) {
			if now[p] <= before[p] {
				return false
			}
		}
		return true
	})
}

// busy reports whether the relay is ready, and has a record in flight at this moment.
func busy(r *kafkatest.Relay) bool {
	status, body := r.Get("/readyz")
	return status == http.StatusOK && strings.Contains(body, `"offset"`)
}

// kfake fences too weakly to prove anything here.
func TestRelaysWriteEachOutputOnceThroughKillsAndZombies(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			s := newSetup(t, kafkatest.Real(t), 4, 0, 1)
			var relays [2]*kafkatest.Relay
			start := func(i int) {
				relays[i] = s.Relay("-from", s.from, "-to", s.to, "-group", s.group, "-protocol", protocol, "-session-timeout", "3s",
					"-mode", "exactly-once", "-id", fmt.Sprint(s.group, i), "-workers", "64", "-work", "2ms", "-copies", "3", "-batch", "7")
			}
			sharing := func() {
				kafkatest.Eventually(t, "both relays have partitions", func() bool { return busy(relays[0]) && busy(relays[1]) })
				s.awaitProgress("with both at work")
			}
			stop := s.trickle()
			start(0)
			start(1)
			for i, fault := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGSTOP, syscall.SIGKILL, syscall.SIGKILL, syscall.SIGSTOP} {
				sharing()
				time.Sleep(rand.N(100 * time.Millisecond)) // to any point of a transaction
				victim := relays[i%2]
				switch fault {
				case syscall.SIGKILL:
					victim.Kill()
				case syscall.SIGTERM:
					victim.Stop()
				default:
					victim.Signal(fault)
					s.awaitProgress("after the zombie's have gone to the other")
					s.awaitProgress("again, in case its last commit was under way")
					victim.Signal(syscall.SIGCONT)
					// It goes on, unless it froze with a commit under way, whose outcome it can then not know.
					kafkatest.Eventually(t, "the zombie has rejoined or exited", func() bool { return victim.Exited() || busy(victim) })
					s.awaitProgress("with the zombie awake")
					victim.Kill()
				}
				start(i % 2)
			}
			sharing()
			stop()
			relays[0].Stop()
			relays[1].Stop()
			relays[0] = s.Relay("-from", s.from, "-to", s.to, "-group", s.group, "-protocol", protocol, "-until-end",
				"-mode", "exactly-once", "-id", fmt.Sprint(s.group, 0), "-workers", "64", "-copies", "3", "-batch", "7")
			require.Zero(t, relays[0].Wait(), relays[0].Stderr())

			s.AwaitNoLag(s.group, s.from)
			s.requireOutputs(3, nil)
			copies := map[string]int{}
			for _, r := range s.Read(s.to) {
				require.Equal(t, strconv.Itoa(copies[string(r.Key)]%3), string(r.Headers[0].Value))
				copies[string(r.Key)]++
			}
			t.Logf("%d inputs", s.committed())
		})
	}
}
