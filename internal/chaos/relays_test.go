//go:build linux

package chaos

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
)

var (
	clusterFaults  = flag.Int("cluster.faults", 0, "faults for each mode on three brokers that the test starts; 0 skips that")
	clusterRecords = flag.Int64("cluster.records", 0, "the least records for each mode")
	clusterRate    = flag.Int("cluster.rate", 1500, "records a second for each mode")
	clusterSeed    = flag.Uint64("cluster.seed", 0, "the seed of the faults; 0 draws one")
)

func drawSeed(t *testing.T) uint64 {
	seed := *clusterSeed
	if seed == 0 {
		seed = rand.Uint64N(1 << 32)
	}
	t.Logf("-cluster.seed %d", seed)
	return seed
}

// All modes run at once, so each also meets the broker crashes of the others.
func TestThreeBrokersUnderFaults(t *testing.T) {
	if *clusterFaults == 0 {
		t.Skip("needs Java and Maven, and takes minutes: go test ./internal/chaos -run ThreeBrokers -cluster.faults 10")
	}
	nodes, seed := startCluster(t), drawSeed(t)
	for i, m := range modes {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			nodes.crashing.Lock() // a topic needs three brokers to be made
			r := func() *round {
				defer nodes.crashing.Unlock()
				return newRound(t, kafkatest.At(t, nodes.addrs...), m, seed+uint64(i), *clusterRate)
			}()
			r.nodes = nodes
			r.suffer(*clusterFaults)
			require.NoError(t, r.finish(*clusterRecords).Err)
		})
	}
}

func TestGracefulEventsAloneMakeNoDuplicate(t *testing.T) {
	t.Parallel()
	for i, m := range modes {
		if m.promise.Once {
			continue
		}
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			r := newRound(t, kafkatest.Real(t), m, drawSeed(t)+uint64(i), 500)
			r.gentle = true
			r.suffer(max(*clusterFaults, 6))
			require.NoError(t, r.finish(0).Err)
		})
	}
}

// plant builds a relay in which one piece of a source file is replaced.
func plant(t *testing.T, file, right, wrong string) string {
	path, err := filepath.Abs(filepath.Join("../..", file))
	require.NoError(t, err)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(text), right), "%s has changed, so the bug must be planted anew", file)
	dir := t.TempDir()
	planted, overlay := filepath.Join(dir, "planted.go"), filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(planted, []byte(strings.Replace(string(text), right, wrong, 1)), 0o600))
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {path: planted}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replace, 0o600))
	relay, err := kafkatest.BuildRelay(dir, "-overlay", overlay)
	require.NoError(t, err)
	return relay
}

// killWithOutputsHeld kills a worker that has gone on committing while its outputs could not reach the broker.
func killWithOutputsHeld(r *round) {
	w := r.workers[0]
	trap := w.proxy.Hold(kafkatest.Request, kmsg.Produce, kafkatest.Every)
	defer trap.Release()
	trap.Await(1)
	r.pause(3 * time.Second)
	r.restart(w, r.kill)
}

func TestTheCheckerCatchesPlantedBugs(t *testing.T) {
	t.Parallel()
	for name, bug := range map[string]struct {
		mode               mode
		file, right, wrong string
		fault              func(*round)
		want               error
	}{
		"an early ack": {modes[0], "sink/writer.go", "o.message, o.record.Context = m, o", "o.message, o.record.Context = m, o; _ = m.Ack()", killWithOutputsHeld, ErrLost},
		"a wrong gap map": {modes[0], "ack/gapmap.go", "p.add(p.End()+gap, p.End()+gap+run)", "p.add(p.End(), p.End()+gap+run)", func(r *round) {
			var backlog []*kgo.Record // of one key: ten seconds of work, which the other keys pass
			for i := range 1000 {
				backlog = append(backlog, &kgo.Record{Topic: r.from, Key: []byte("slow"), Value: fmt.Append(nil, "slow-", i)})
			}
			r.Produce(backlog...)
			r.await("a gap map is committed", recoveryLimit, func() bool {
				commit := r.Commits(r.group, r.from)[0]
				return commit.Metadata != "" && r.Ends(r.from)[0]-commit.At > 1200
			})
			for range r.workers {
				r.restart(r.workers[0], r.kill)
			}
		}, ErrLost},
		"a skipped fence": {modes[2], "sink/session.go", "books.MemberID, books.Generation, books.InstanceID", `"", -1, nil`, func(r *round) {
			// Its heartbeats are held, so it goes on committing after its partitions have moved.
			trap := r.workers[0].proxy.Hold(kafkatest.Request, kmsg.Heartbeat, kafkatest.Every)
			defer trap.Release()
			trap.Await(1)
			r.pause(10 * time.Second)
		}, ErrDoubled},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := kafkatest.Real(t)
			k.RelayPath = plant(t, bug.file, bug.right, bug.wrong)
			r := newRound(t, k, bug.mode, drawSeed(t), 1000)
			r.await("both workers have partitions", recoveryLimit, func() bool {
				groups, _ := r.Admin.DescribeGroups(r.Context(), r.group)
				return groups[r.group].State == "Stable" && len(groups[r.group].Members) == 2
			})
			r.pause(time.Second)
			bug.fault(r)
			require.ErrorIs(t, r.finish(0).Err, bug.want)
		})
	}
}
