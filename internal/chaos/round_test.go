//go:build linux

package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
)

const (
	// recoveryLimit is the stated time: this long after the last fault, all that was written before it is committed.
	recoveryLimit = 60 * time.Second
	// maxAge is short, so that a wait that wrongly counted towards it would fail liveness.
	maxAge = 5 * time.Second
	// batchSize is how many outputs an exactly-once relay may hold in an open batch.
	batchSize = 7
)

// A mode is a way to run the relay, with what it promises.
type mode struct {
	name, mode, protocol string
	promise              Promise
}

var (
	two   = func(*kgo.Record) int { return 2 }
	modes = []mode{
		{"at-least-once classic", "at-least-once", "classic", Promise{Ordered: true}},
		{"at-least-once consumer", "at-least-once", "consumer", Promise{Ordered: true}},
		{"exactly-once classic", "exactly-once", "classic", Promise{Ordered: true, Once: true, Copies: two}},
		{"exactly-once consumer", "exactly-once", "consumer", Promise{Ordered: true, Once: true, Copies: two}},
		{"resume", "resume", "", Promise{Ordered: true}},
		{"share", "share", "", Promise{}},
	}
)

// A round is one mode's run: a producer that keeps writing, and workers that copy what it writes.
type round struct {
	mode
	*kafkatest.Cluster
	t               *testing.T
	nodes           *cluster // nil if the brokers are not the test's to crash
	random          *rand.Rand
	from, to, group string
	gentle          bool // no worker has reason to fail

	partitions, written atomic.Int64
	stopWriting         func()
	workers             []*worker
	slots               int
	tally               map[string]int
}

func newRound(t *testing.T, k *kafkatest.Cluster, m mode, seed uint64, perSecond int) *round {
	r := &round{
		mode: m, Cluster: k, t: t, random: rand.New(rand.NewPCG(seed, 0)),
		from: k.Topic(4), to: k.Topic(4), group: kafkatest.Name(), tally: map[string]int{},
	}
	k.NamedTopic(r.from+".dlq", 1)
	r.startWriting(seed, perSecond)
	r.join()
	if m.mode != "resume" {
		r.join()
	}
	r.await("the first records are committed", 3*time.Minute, r.caughtUp(map[int32]int64{0: 1, 1: 1, 2: 1, 3: 1}))
	return r
}

func (r *round) startWriting(seed uint64, perSecond int) {
	r.partitions.Store(4)
	ctx, cancel := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	writer.Go(func() { r.write(ctx, rand.New(rand.NewPCG(seed, 1)), perSecond) })
	r.stopWriting = func() { cancel(); writer.Wait() }
	r.t.Cleanup(r.stopWriting)
}

// write produces records at a steady rate. A key names its partition, so that it stays there when partitions are added.
func (r *round) write(ctx context.Context, random *rand.Rand, perSecond int) {
	for began := time.Now(); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		for n := r.written.Load(); n < int64(time.Since(began).Seconds()*float64(perSecond)); n = r.written.Add(1) {
			p, key := random.Int64N(r.partitions.Load()), random.IntN(200)
			if n%int64(2*perSecond) < 50 { // a burst of one key, which falls behind and leaves gaps
				p, key = n/int64(2*perSecond)%4, 0
			}
			record := &kgo.Record{Topic: r.from, Partition: int32(p), Key: fmt.Append(nil, p, "-", key), Value: strconv.AppendInt(nil, n, 10)}
			r.Client.Produce(context.Background(), record, func(*kgo.Record, error) {}) // the topic says what was written
		}
	}
	assert.NoError(r.t, r.Client.Flush(r.Context()))
}

// positions returns where the mode says that it has got to in each partition, read without Weir's help.
func (r *round) positions() map[int32]int64 {
	positions := map[int32]int64{}
	switch r.mode.mode {
	case "resume":
		if topics, err := r.Admin.ListTopics(r.Context()); err != nil || !topics.Has(r.from+".resume") {
			return positions
		}
		for _, record := range r.Read(r.from + ".resume") {
			var value struct{ Offset int64 }
			if p, err := strconv.Atoi(strings.TrimPrefix(string(record.Key), r.group+"/"+r.from+"/")); err == nil {
				require.NoError(r.t, json.Unmarshal(record.Value, &value))
				positions[int32(p)] = value.Offset
			}
		}
	case "share":
		// The start offset that the coordinator stores trails by one acknowledgement. Its lag does not.
		ends := r.Ends(r.from)
		described, _ := r.Admin.DescribeShareGroupOffsets(r.Context(), r.group) // an error shows as lag
		described[r.group].Offsets.Each(func(o kadm.ShareOffset) {
			if positions[o.Partition] = o.StartOffset; o.Lag >= 0 {
				positions[o.Partition] = max(o.StartOffset, ends[o.Partition]-o.Lag)
			}
		})
	default:
		positions = r.Committed(r.group, r.from)
	}
	return positions
}

func (r *round) lag(ends map[int32]int64) (lag int64) {
	positions := r.positions()
	for p, end := range ends {
		lag += max(0, end-max(positions[p], 0))
	}
	return lag
}

func (r *round) caughtUp(ends map[int32]int64) func() bool {
	return func() bool { return r.lag(ends) == 0 }
}

// pause lets time pass, and looks after the workers meanwhile.
func (r *round) pause(d time.Duration) {
	for until := time.Now().Add(d); ; time.Sleep(min(250*time.Millisecond, time.Until(until))) {
		if r.supervise(); !time.Now().Before(until) {
			return
		}
	}
}

func (r *round) await(what string, limit time.Duration, condition func() bool) time.Duration {
	r.t.Helper()
	began := time.Now()
	for ; !condition(); r.pause(250 * time.Millisecond) {
		if time.Since(began) > limit {
			for _, w := range r.workers {
				_, body := w.Get("/readyz")
				r.t.Log(body)
			}
			require.FailNow(r.t, "waited in vain until "+what, "positions %v of %v", r.positions(), r.Ends(r.from))
		}
	}
	return time.Since(began)
}

// finish waits for the workers to recover and catch up, stops them, and judges the topics.
func (r *round) finish(records int64) Verdict {
	recovery := r.await("the workers have recovered", recoveryLimit, r.caughtUp(r.Ends(r.from)))
	r.await("enough is written", time.Hour, func() bool { return r.written.Load() >= records })
	r.stopWriting()
	ends := r.Ends(r.from)
	r.await("lag is 0", 3*time.Minute, func() bool {
		lag := r.lag(ends)
		if lag > 0 && lag < int64(batchSize*len(r.workers)) && r.promise.Once { // a stop flushes the last batches
			for range r.workers {
				r.restart(r.workers[0], r.terminate)
			}
		}
		return lag == 0
	})
	for len(r.workers) > 0 {
		r.terminate(r.workers[0])
	}
	promise := r.promise
	promise.Once = promise.Once || r.gentle
	require.Empty(r.t, r.Read(r.from+".dlq"), "no record failed")
	verdict := Check(r.Read(r.from), r.Read(r.to), promise)
	r.t.Logf("%d inputs, %d outputs, %d duplicates; caught up %v after the last fault; %v",
		verdict.Inputs, verdict.Outputs, verdict.Duplicates, recovery.Round(100*time.Millisecond), r.tally)
	return verdict
}
