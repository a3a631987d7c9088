//go:build synctests

package chaos

import (
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
)

var (
	simFirst     = flag.Uint64("sim.seed", 1, "the first seed to simulate")
	simSeeds     = flag.Uint64("sim.seeds", 300, "how many seeds to simulate")
	simClientLog = flag.Bool("sim.debug", false, "log what each member's Kafka clients do")
)

const (
	simInput, simOutput, simLetters, simGroup = "in", "out", "letters", "group"

	simSession = 20 * time.Second
	simDrain   = 15 * time.Second
	simMaxAge  = 15 * time.Second
	// simTransaction outlasts the faults, since kfake fences a producer whose transaction has timed out and Kafka does not.
	simTransaction = 2 * time.Minute
	// simRecovery is the time that the members get to catch up after the last fault.
	simRecovery = 5 * time.Minute
)

// Where the positions are kept.
const (
	simInGroup = "in the group"
	simInStore = "in a store, with a group"
	simShared  = "in a share group"
	simAlone   = "in a store, with no group"
)

var simProtocols = map[string]kgo.Opt{
	"cooperative": kgo.Balancers(kgo.CooperativeStickyBalancer()),
	"eager":       kgo.Balancers(kgo.RangeBalancer()),
	"consumer":    kgo.ServerSideBalancer(),
}

// A simPlan is the settings that a seed has drawn.
type simPlan struct {
	exactlyOnce, graceful bool
	positions, protocol   string
	budget                int
	budgetBytes           int64
	drain, commitInterval time.Duration
}

func newSimPlan(r *rand.Rand) simPlan {
	p := simPlan{
		exactlyOnce: r.IntN(2) == 0, graceful: r.IntN(4) == 0,
		positions: oneOf(r, simInGroup, simInGroup, simInGroup, simInGroup, simInStore, simAlone, simShared), protocol: oneOf(r, "cooperative", "eager", "consumer"),
		budget: oneOf(r, 8, 60, 100_000), budgetBytes: oneOf[int64](r, 16<<10, 64<<20, 64<<20),
		drain: oneOf(r, 0, 20*time.Millisecond, simDrain), commitInterval: oneOf(r, 0, 0, 300*time.Millisecond),
	}
	p.exactlyOnce = p.exactlyOnce && p.positions != simShared
	if p.graceful && !p.exactlyOnce {
		p.drain = simDrain // work that is cut short is done again
	}
	return p
}

// A simWorld is one seed's cluster and members. All that is not atomic belongs to the test's goroutine.
type simWorld struct {
	*kafkatest.Cluster
	t       *testing.T
	log     *slog.Logger
	rand    *rand.Rand
	network kfake.VirtualNetwork
	plan    simPlan
	shape   *simShape

	partitions atomic.Int32
	lost       atomic.Bool // a member has lost partitions
	members    []*simMember
	lives      int
	refusals   []*kfake.FaultHandle
	hurt       bool // the cluster has had a fault that any member can meet
}

// The seed fixes the pipeline, the data and the faults. The scheduler is still free, so a failure may take a few runs
// to show again.
//
// Each seed has a process of its own: franz-go has a global lock that can belong to only one bubble, and a hang, a
// panic or a goroutine that is left then names its seed too.
func TestSimulatedFaultsKeepTheGuarantees(t *testing.T) {
	const inChild = "WEIR_SIM_CHILD"
	if os.Getenv(inChild) != "" {
		synctest.Test(t, func(t *testing.T) { simulate(t, *simFirst) })
		return
	}
	test := t.Name()
	for seed := *simFirst; seed < *simFirst+*simSeeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", test, "-test.timeout", "3m",
				fmt.Sprint("-sim.seed=", seed), fmt.Sprint("-sim.debug=", *simClientLog))
			child.Env = append(os.Environ(), inChild+"=1", "GORACE=atexit_sleep_ms=0")
			if out, err := child.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s\nagain: go test -tags synctests ./internal/chaos -run Simulated -sim.seed %d -sim.seeds 1 -count 20", err, out, seed)
			}
		})
	}
}

func simulate(t *testing.T, seed uint64) {
	w := newSimWorld(t, seed)
	w.join("")
	for range w.rand.IntN(3) {
		w.grow(nil)
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		w.produce(rand.New(rand.NewPCG(seed, 1)), stop)
	}()
	stopProducing := sync.OnceFunc(func() { close(stop); <-stopped })
	defer stopProducing()
	for range 3 + w.rand.IntN(10) {
		time.Sleep(time.Duration(w.rand.Int64N(int64(oneOf(w.rand, 30*time.Millisecond, time.Second, 4*time.Second)))))
		w.tend()
		w.injectFault()
	}
	w.heal()
	stopProducing()
	w.await("the lag is 0", w.caughtUp)
	for _, m := range w.members {
		m.leaving = true
		m.stop()
	}
	w.await("all members have stopped", func() bool { return len(w.members) == 0 })
	time.Sleep(simTransaction) // one that a crash left open hides the records behind it
	w.judge()
}

func newSimWorld(t *testing.T, seed uint64) *simWorld {
	t.Cleanup(func() { time.Sleep(2 * simLinger) }) // the clock stops with the test, and packets may be on their way
	r := rand.New(rand.NewPCG(seed, 0))
	w := &simWorld{t: t, log: simLogger(t), rand: r, plan: newSimPlan(r), shape: newSimShape(r)}
	t.Logf("%+v %q", w.plan, w.shape.names)
	w.Cluster = kafkatest.Virtual(t, &w.network, kfake.BrokerConfigs(map[string]string{
		"group.consumer.heartbeat.interval.ms": "1000", "group.consumer.session.timeout.ms": fmt.Sprint(simSession.Milliseconds()),
		"group.share.heartbeat.interval.ms": "1000", "group.share.session.timeout.ms": fmt.Sprint(simSession.Milliseconds()),
		"group.share.delivery.count.limit": "100", // each crash spends a delivery, and the broker drops a record at the limit
	}))
	// kfake starts a rebalance's timer again at each join, so members that take turns to try again could keep it from
	// ever ending. This is shorter than their turns, and longer than a drain.
	w.Fake.ControlKey(kmsg.JoinGroup.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		req.(*kmsg.JoinGroupRequest).RebalanceTimeoutMillis = 17_000
		return nil, nil, false
	})
	w.partitions.Store(oneOf[int32](r, 1, 3, 6))
	w.NamedTopic(simInput, w.partitions.Load())
	w.NamedTopic(simOutput, 2)
	w.NamedTopic(simLetters, 1)
	t.Cleanup(func() {
		for _, m := range w.members {
			m.stop()
			m.Abort()
			<-m.done
		}
	})
	return w
}

// produce writes bursts of inputs, some of them in transactions that leave holes and markers in the log.
func (w *simWorld) produce(r *rand.Rand, stop <-chan struct{}) {
	inTransaction := w.NewClient(kgo.TransactionalID("inputs"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	ctx, keys := w.t.Context(), oneOf(r, 1, 4, 50)
	for n := 0; ; {
		burst := make([]*kgo.Record, oneOf(r, 1, 3, 10, 60))
		for i := range burst {
			partition := r.Int32N(w.partitions.Load())
			burst[i] = &kgo.Record{Topic: simInput, Partition: partition, Key: fmt.Appendf(nil, "%d-%d", partition, r.IntN(keys)), Value: fmt.Append(nil, n)}
			n++
		}
		// What was written is read back at the end, so a write may fail.
		if r.IntN(5) > 0 {
			w.Client.ProduceSync(ctx, burst...)
		} else if inTransaction.BeginTransaction() == nil {
			written := inTransaction.ProduceSync(ctx, burst...).FirstErr() == nil
			_ = inTransaction.EndTransaction(ctx, kgo.TransactionEndTry(r.IntN(2) == 0 && written))
		}
		select {
		case <-time.After(time.Duration(r.Int64N(int64(500 * time.Millisecond)))):
		case <-stop:
			return
		}
	}
}

func (w *simWorld) await(what string, condition func() bool) {
	for deadline := time.Now().Add(simRecovery); !condition(); w.tend() {
		if time.Sleep(500 * time.Millisecond); time.Now().After(deadline) {
			for _, m := range w.members {
				w.t.Logf("%s: %+v", m.name, m.Snapshot())
			}
			w.t.Logf("the group: %+v", w.Fake.GroupInfo(simGroup))
			require.FailNow(w.t, "waited in vain until "+what)
		}
	}
}

// caughtUp reports whether the stored positions are the ends of the input.
func (w *simWorld) caughtUp() bool {
	stored := map[int32]int64{}
	switch w.plan.positions {
	case simInGroup:
		stored = w.Committed(simGroup, simInput)
	case simShared:
		described, _ := w.Admin.DescribeShareGroupOffsets(w.Context(), simGroup) // an error shows as lag
		described[simGroup].Offsets.Each(func(o kadm.ShareOffset) { stored[o.Partition] = o.StartOffset })
	default:
		for _, m := range w.staying() {
			for _, p := range m.Snapshot().Partitions {
				stored[p.Partition] = p.Committed
			}
		}
	}
	for _, p := range w.Fake.PartitionInfos(simInput) {
		if max(stored[p.Partition], 0) != p.HighWatermark {
			return false
		}
	}
	return true
}

// keepsOrder leaves out what docs/guarantees.md does: a batch that goes on after one of its partitions was taken away.
func (w *simWorld) keepsOrder() bool {
	takenAway := w.plan.positions != simAlone && w.plan.drain < simDrain || w.lost.Load()
	return w.shape.ordered && w.plan.positions != simShared && (w.plan.exactlyOnce || !w.shape.mixes || !takenAway)
}

func (w *simWorld) judge() {
	inputs, once := w.Read(simInput), w.plan.exactlyOnce || w.plan.graceful
	outputs := Check(inputs, w.Read(simOutput), Promise{Copies: w.shape.outputs, Once: once, Ordered: w.keepsOrder()})
	require.NoError(w.t, outputs.Err, "the outputs")
	letters := Check(inputs, w.Read(simLetters), Promise{Copies: w.shape.letters, Once: once})
	require.NoError(w.t, letters.Err, "the dead letters")
	w.log.Info("judged", "inputs", len(inputs), "outputs", outputs.Outputs, "letters", letters.Outputs, "duplicates", outputs.Duplicates)
}
