//go:build linux

package chaos

import (
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
)

// A fault is injected and healed by one call, which reports false if it found nothing to break.
type fault struct {
	name   string
	weight int
	gentle bool
	inject func(*round) bool
}

var faults = []fault{
	{"SIGTERM", 3, true, func(r *round) bool { r.restart(r.any(), r.terminate); return true }},
	{"join or leave", 3, true, (*round).joinOrLeave},
	{"partition added", 1, true, (*round).addPartition},
	{"SIGKILL", 4, false, func(r *round) bool { r.restart(r.any(), r.kill); return true }},
	{"SIGSTOP", 3, false, (*round).freeze},
	{"second instance", 2, false, (*round).replace},
	{"cut", 2, false, func(r *round) bool { r.any().proxy.Cut(); return true }},
	{"refused", 2, false, func(r *round) bool { defer r.any().proxy.Refuse()(); r.pause(r.upTo(6 * time.Second)); return true }},
	{"delayed", 2, false, (*round).delay},
	{"dropped", 3, false, func(r *round) bool { return r.trap((*kafkatest.Proxy).Drop, 2, func(*worker) {}) }},
	{"unanswered", 3, false, func(r *round) bool {
		return r.trap((*kafkatest.Proxy).Hold, kafkatest.Every, func(*worker) { r.pause(r.upTo(7 * time.Second)) })
	}},
	{"unanswered, then SIGKILL", 3, false, func(r *round) bool {
		return r.trap((*kafkatest.Proxy).Hold, kafkatest.Every, func(w *worker) { r.pause(r.upTo(time.Second)); r.restart(w, r.kill) })
	}},
	{"broker killed", 2, false, func(r *round) bool { return r.crash(r.random.IntN(3)) }},
	{"group coordinator killed", 2, false, func(r *round) bool {
		return r.mode.mode != "resume" && r.crashCoordinator(r.Admin.FindGroupCoordinators(r.Context(), r.group))
	}},
	{"transaction coordinator killed", 2, false, func(r *round) bool {
		return r.promise.Once && r.crashCoordinator(r.Admin.FindTxnCoordinators(r.Context(), r.id(r.any().slot)))
	}},
}

// suffer injects n faults, drawn from the seed.
func (r *round) suffer(n int) {
	var deck []fault
	for _, f := range faults {
		if f.gentle || !r.gentle {
			deck = append(deck, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	for n > 0 {
		if f := deck[r.random.IntN(len(deck))]; f.inject(r) {
			r.tally[f.name]++
			r.pause(r.upTo(2 * time.Second))
			n--
			// A fault means little to a worker that the last one has left idle.
			if n%2 == 0 {
				at := r.positions()
				r.await("work goes on", recoveryLimit, func() bool { return r.lag(ahead(at)) < int64(max(len(at), 1)) })
			}
		}
	}
}

func ahead(positions map[int32]int64) map[int32]int64 {
	next := map[int32]int64{}
	for p, at := range positions {
		next[p] = max(at, 0) + 1
	}
	return next
}

func (r *round) upTo(d time.Duration) time.Duration { return time.Duration(r.random.Int64N(int64(d))) }

func (r *round) joinOrLeave() bool {
	switch {
	case r.mode.mode == "resume":
		return false
	case len(r.workers) == 1 || len(r.workers) < 3 && r.random.IntN(2) == 0:
		r.join()
	default:
		r.terminate(r.any())
	}
	return true
}

func (r *round) addPartition() bool {
	n := r.partitions.Load()
	if n == 10 {
		return false
	}
	_, _ = r.Admin.UpdatePartitions(r.Context(), int(n+1), r.from) // the next line tells whether it worked
	if _, ok := r.Ends(r.from)[int32(n)]; !ok {
		return false
	}
	r.Client.ForceMetadataRefresh()
	r.pause(time.Second)
	r.partitions.Add(1)
	return true
}

// freeze stops a worker, often for longer than its session, so that it wakes as a zombie.
func (r *round) freeze() bool {
	w := r.any()
	if w.Exited() {
		return false
	}
	w.quiet = time.Now().Add(time.Hour)
	w.Signal(syscall.SIGSTOP)
	if r.mode.mode == "resume" {
		w.replaced = true
		r.await("the successor has started", recoveryLimit, r.succeed())
	}
	r.pause(r.upTo(8 * time.Second))
	if !w.Exited() {
		w.Signal(syscall.SIGCONT)
	}
	w.quiet = time.Now().Add(3 * time.Second) // its calls have truly been held that long
	r.awaitReplaced()
	return true
}

// replace starts a second instance of a consumer that must run alone.
func (r *round) replace() bool {
	if r.mode.mode != "resume" {
		return false
	}
	r.any().replaced = true
	r.await("the successor has started", recoveryLimit, r.succeed())
	r.awaitReplaced()
	return true
}

// succeed starts a successor, and returns the condition that it has started.
func (r *round) succeed() func() bool {
	r.join()
	return func() bool {
		status, _ := r.workers[len(r.workers)-1].Get("/startupz")
		return status == http.StatusOK
	}
}

func (r *round) awaitReplaced() {
	r.await("the first instance has exited", recoveryLimit, func() bool {
		return !slices.ContainsFunc(r.workers, func(w *worker) bool { return w.replaced })
	})
}

func (r *round) delay() bool {
	proxy := r.any().proxy
	proxy.Delay(r.upTo(300 * time.Millisecond))
	defer proxy.Delay(0)
	r.pause(r.upTo(4 * time.Second))
	return true
}

// requests lists what the mode sends all the time, commits among them.
func (r *round) requests() []kmsg.Key {
	heartbeat := kmsg.Heartbeat
	if r.protocol == "consumer" {
		heartbeat = kmsg.ConsumerGroupHeartbeat
	}
	return map[string][]kmsg.Key{
		"at-least-once": {kmsg.Produce, kmsg.Fetch, kmsg.OffsetCommit, heartbeat},
		"exactly-once":  {kmsg.Produce, kmsg.Fetch, kmsg.TxnOffsetCommit, kmsg.EndTxn, heartbeat},
		"resume":        {kmsg.Produce, kmsg.Fetch, kmsg.EndTxn},
		"share":         {kmsg.Produce, kmsg.ShareFetch, kmsg.ShareAcknowledge, kmsg.ShareGroupHeartbeat},
	}[r.mode.mode]
}

// trap sets a trap for one kind of request or reply, and calls meanwhile once it has caught one.
func (r *round) trap(set func(*kafkatest.Proxy, kafkatest.Way, kmsg.Key, int) *kafkatest.Trap, count int, meanwhile func(*worker)) bool {
	w, keys := r.any(), r.requests()
	trap := set(w.proxy, kafkatest.Way(r.random.IntN(2)), keys[r.random.IntN(len(keys))], count)
	defer trap.Release()
	for began := time.Now(); trap.Caught() == 0; r.pause(50 * time.Millisecond) {
		if time.Since(began) > 2*time.Second {
			return false
		}
	}
	meanwhile(w)
	return true
}

func (r *round) crashCoordinator(found kadm.FindCoordinatorResponses) bool {
	return found.Error() == nil && r.crash(int(found.Sorted()[0].NodeID))
}

// crash kills a broker and starts it again. The other rounds go on with their own faults meanwhile.
func (r *round) crash(node int) bool {
	if r.nodes == nil || !r.nodes.crashing.TryLock() {
		return false
	}
	defer r.nodes.crashing.Unlock()
	r.nodes.kill(node)
	func() {
		defer r.nodes.start(r.t, node)
		r.pause(4*time.Second + r.upTo(2*time.Second)) // until the others have noticed
	}()
	r.await("the broker is in sync again", 5*time.Minute, r.nodes.whole(r.Cluster))
	r.pause(5 * time.Second) // for the other rounds to see a whole cluster too
	return true
}
