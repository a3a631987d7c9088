//go:build synctests

package chaos

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A simFault is done to the world, or to one of its members.
type simFault struct {
	name string
	do   func(*simWorld, *simMember)
}

// simGraceful are the events that must make no duplicate in any mode.
var simGraceful = []simFault{
	{"join", (*simWorld).grow},
	{"leave", func(w *simWorld, m *simMember) {
		if len(w.staying()) > 1 {
			m.leaving = true
			m.stop()
		}
	}},
	{"restart", func(w *simWorld, m *simMember) { w.replace(m, m.stop) }},
	{"add a partition", func(w *simWorld, _ *simMember) {
		_, err := w.Admin.CreatePartitions(w.Context(), 1, simInput)
		require.NoError(w.t, err)
		w.partitions.Add(1)
	}},
	{"move leaders", func(w *simWorld, _ *simMember) {
		shared := w.plan.positions == simShared // whose locks stay behind with the old leader
		if !shared || !w.plan.graceful {
			w.hurt = w.hurt || shared
			w.Fake.ShufflePartitionLeaders()
		}
	}},
}

var simHarsh = []simFault{
	{"crash", func(w *simWorld, m *simMember) {
		m.link.cut(24 * time.Hour)
		m.leaving, m.hurt = true, true
		m.stop()
		m.Abort()
		// kfake's fencing is weaker than Kafka's, so an id is used again only when its holder can send nothing more.
		w.join(oneOf(w.rand, m.name, ""))
	}},
	{"abort", func(w *simWorld, m *simMember) { w.replace(m, func() { m.stop(); m.Abort() }) }},
	{"poison", func(_ *simWorld, m *simMember) { m.calls.poisoned.Store(true) }},
	{"cut", func(w *simWorld, m *simMember) {
		m.hurt = true
		m.link.cut(oneOf(w.rand, 0, 0, time.Second, simSession+5*time.Second))
	}},
	{"stall", func(w *simWorld, m *simMember) {
		m.hurt = true
		m.link.change(func() {
			m.link.stalled = time.Now().Add(oneOf(w.rand, time.Second, 5*time.Second, simSession+5*time.Second))
		})
	}},
	{"delay", func(w *simWorld, m *simMember) {
		m.hurt = true
		m.link.change(func() { m.link.latency = oneOf(w.rand, time.Millisecond, 30*time.Millisecond, 200*time.Millisecond) })
	}},
	{"deafen", func(_ *simWorld, m *simMember) {
		m.hurt = true
		m.link.deafen()
	}},
	{"move coordinators", func(w *simWorld, _ *simMember) {
		w.hurt = true
		w.Fake.RehashCoordinators()
	}},
	{"refuse", (*simWorld).refuse},
	{"refuse", (*simWorld).refuse},
}

// simRefusals are passing errors that Kafka gives to each request.
var simRefusals = []struct {
	key  kmsg.Key
	errs []*kerr.Error
}{
	{kmsg.OffsetCommit, []*kerr.Error{kerr.RequestTimedOut, kerr.CoordinatorLoadInProgress, kerr.NotCoordinator, kerr.RebalanceInProgress, kerr.UnknownServerError}},
	{kmsg.OffsetFetch, []*kerr.Error{kerr.CoordinatorLoadInProgress, kerr.NotCoordinator}},
	{kmsg.Produce, []*kerr.Error{kerr.RequestTimedOut, kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend, kerr.NotLeaderForPartition}},
	{kmsg.Fetch, []*kerr.Error{kerr.NotLeaderForPartition, kerr.KafkaStorageError}},
	{kmsg.ListOffsets, []*kerr.Error{kerr.NotLeaderForPartition, kerr.OffsetNotAvailable}},
	{kmsg.TxnOffsetCommit, []*kerr.Error{kerr.RequestTimedOut, kerr.CoordinatorLoadInProgress, kerr.NotCoordinator, kerr.ConcurrentTransactions}},
	{kmsg.EndTxn, []*kerr.Error{kerr.CoordinatorNotAvailable, kerr.NotCoordinator, kerr.ConcurrentTransactions}},
}

func (w *simWorld) refuse(*simMember) {
	refusal := oneOf(w.rand, simRefusals...)
	fault := kfake.Fault{Keys: []kmsg.Key{refusal.key}, Err: oneOf(w.rand, refusal.errs...), Count: oneOf(w.rand, 1, 3, 10)}
	w.log.Info("refusing", "request", refusal.key.Name(), "with", fault.Err.Message, "times", fault.Count)
	w.hurt, w.refusals = true, append(w.refusals, w.Fake.Fault(fault))
}

func (w *simWorld) grow(*simMember) {
	if w.plan.positions != simAlone && len(w.staying()) < 4 {
		w.join("")
	}
}

// replace ends a member and starts another. With no group the second would fence the first, so it waits its turn.
func (w *simWorld) replace(m *simMember, end func()) {
	m.leaving = true
	if end(); w.plan.positions == simAlone {
		w.await("a member has stopped", m.ended)
	}
	w.join("")
}

func (w *simWorld) staying() []*simMember {
	return slices.DeleteFunc(slices.Clone(w.members), func(m *simMember) bool { return m.leaving })
}

func (w *simWorld) injectFault() {
	faults := simGraceful
	if !w.plan.graceful {
		faults = slices.Concat(faults, simHarsh)
	}
	fault, m := oneOf(w.rand, faults...), oneOf(w.rand, w.staying()...)
	w.log.Info("fault: "+fault.name, "member", m.name)
	fault.do(w, m)
}

// heal ends the faults that would not end by themselves.
func (w *simWorld) heal() {
	for _, refusal := range w.refusals {
		refusal.Remove()
	}
	for _, m := range w.staying() {
		m.link.change(func() { m.link.latency = time.Millisecond })
	}
}
