package stream

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
)

const maxOverdue = 10

// A watchdog samples a run to find the records that user code has held for too long.
type watchdog struct {
	watches []*watch
	// desks report the messages that user code holds, with the time since each was first seen.
	desks []func(now time.Time, found func(*stage, *ack.Handle, time.Duration))

	mu       sync.Mutex
	lastMove time.Time
	inFlight int
}

func (r *run) newWatch() *watch {
	w := new(watch)
	r.dog.watches = append(r.dog.watches, w)
	return w
}

// patrol looks at the run at intervals until stop is closed.
func (r *run) patrol(stop <-chan struct{}) {
	interval := 250 * time.Millisecond
	for _, s := range r.stages {
		if s.maxAge > 0 {
			interval = min(interval, max(s.maxAge/10, time.Millisecond))
		}
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-stop:
			return
		}
		for _, s := range r.stages {
			s.tidy()
			s.tally.timeNext()
		}
		r.inspect(new(health.Snapshot))
	}
}

// inspect samples the run and fills in the snapshot. Probes call it too, so that they see a recovery at once.
func (r *run) inspect(snapshot *health.Snapshot) {
	r.dog.mu.Lock()
	defer r.dog.mu.Unlock()
	r.Report(snapshot)
	now := time.Now()
	active := r.Waiting() || len(snapshot.Conditions) > 0
	for _, s := range r.stages {
		active = s.reportRetries(snapshot) || active
	}
	moved := r.eachHeld(now, func(s *stage, h *ack.Handle, age time.Duration) {
		active = true
		limit := s.maxAge
		if s.nackOverdue {
			limit *= 2
		}
		if limit > 0 && age > limit {
			snapshot.Overdue = append(snapshot.Overdue, s.overdue(h, age))
			if r.Overdue != nil {
				r.Overdue(h)
			}
		}
	})
	if active || moved || snapshot.InFlight == 0 || snapshot.InFlight != r.dog.inFlight {
		r.dog.lastMove, r.dog.inFlight = now, snapshot.InFlight
	}
	if len(snapshot.Overdue) == 0 && !r.Epoch.Ended() { // once it has, what is unsettled is the next owner's
		r.judgeOldest(snapshot, now.Sub(r.dog.lastMove))
	}
	slices.SortFunc(snapshot.Overdue, func(a, b *health.MaxAgeError) int {
		return cmp.Or(cmp.Compare(b.Age, a.Age), cmp.Compare(a.Origin.Offset, b.Origin.Offset))
	})
	snapshot.Overdue = slices.CompactFunc(snapshot.Overdue, func(a, b *health.MaxAgeError) bool {
		return a.Stage == b.Stage && a.Origin == b.Origin // a message, and the call that it was given to
	})
	snapshot.Overdue = snapshot.Overdue[:min(len(snapshot.Overdue), maxOverdue)]
}

// eachHeld calls found with each record that user code holds, and reports whether any goroutine has moved on.
func (r *run) eachHeld(now time.Time, found func(*stage, *ack.Handle, time.Duration)) (moved bool) {
	for _, w := range r.dog.watches {
		id, changed := w.look(now)
		moved = moved || changed
		if id != 0 && !r.stages[id-1].unwatched {
			found(r.stages[id-1], w.seen.handle, now.Sub(w.since))
		}
	}
	for _, desk := range r.dog.desks {
		desk(now, found)
	}
	return moved
}

// describeStages adds the stages to the snapshot, and says which of them holds each partition's oldest record.
func (r *run) describeStages(snapshot *health.Snapshot) {
	oldest := map[ack.Origin]*health.Partition{}
	for i, p := range snapshot.Partitions {
		if p.InFlight > 0 {
			oldest[ack.Origin{Topic: p.Topic, Partition: p.Partition, Offset: p.Oldest}] = &snapshot.Partitions[i]
		}
	}
	holds := func(s *stage, h *ack.Handle) {
		for source := range h.Sources() {
			if p := oldest[source.Origin()]; p != nil {
				p.HeldBy = s.name
			}
		}
	}
	for _, s := range r.stages {
		snapshot.Stages = append(snapshot.Stages, s.describe())
		s.eachRetried(holds)
	}
	r.dog.mu.Lock()
	defer r.dog.mu.Unlock()
	for _, w := range r.dog.watches {
		if id := uint16(w.word.Load()); id != 0 {
			s := &snapshot.Stages[id-1]
			s.Busy = min(s.Busy+1, s.Workers) // a key function runs beside the workers
			holds(r.stages[id-1], w.handle.Load())
		}
	}
	for _, desk := range r.dog.desks {
		desk(time.Now(), func(s *stage, h *ack.Handle, _ time.Duration) { holds(s, h) })
	}
}

// judgeOldest blames the oldest unsettled record if nothing has moved for the max age, or if the user goes by its age.
func (r *run) judgeOldest(snapshot *health.Snapshot, still time.Duration) {
	p, ok := snapshot.Oldest()
	if limit := r.defaults.maxAge; ok && limit > 0 && (still > limit || r.defaults.sinceReceipt && p.OldestAge > limit) {
		snapshot.Overdue = append(snapshot.Overdue, &health.MaxAgeError{
			Stage:  r.stages[0].name,
			Origin: ack.Origin{Topic: p.Topic, Partition: p.Partition, Offset: p.Oldest},
			Age:    p.OldestAge, MaxAge: limit,
		})
	}
}

func (s *stage) overdue(h *ack.Handle, age time.Duration) *health.MaxAgeError {
	return &health.MaxAgeError{Stage: s.name, Origin: h.Origin(), Age: age, MaxAge: s.maxAge}
}
