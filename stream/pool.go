package stream

import (
	"context"
	"sync"

	"github.com/weir/weir/ack"
)

// A pool runs one stage's calls on several workers, oldest value first.
//
// Values wait in one line. A worker that finds the next one's key busy parks it behind that key and looks further, and
// a worker that finishes a key's call goes on with what is parked there, which is older than anything in line. So the
// key table holds only the keys at work, and finished records stay close together, which keeps the gap map short.
type pool[T, U any] struct {
	stage   *stage
	fn      func(context.Context, T) (U, error)
	out     *outlet[U]
	ordered bool
	ahead   int // how many values an ordered pool takes beyond the first unfinished one

	mu      *sync.Mutex // guards results too, so that a call costs one lock
	results *queue[U]
	crew    crew
	line    deque[job[T]]
	due     deque[job[T]]             // their backoff is over; they still hold their keys
	busy    map[uint64]*deque[job[T]] // nil unless keyed; an entry is nil until something is parked
	parked  int
	window  window
	jobs    int // submitted and not finished
	resting int // in backoff
	closed  bool

	// Of an ordered pool.
	first  uint64         // the place of the first unfinished value
	placed int            // the values from there on
	slots  deque[slot[U]] // theirs, as far as any has finished early
	broken bool           // a value was given up after the stage halted, so later results would be out of order
}

type job[T any] struct {
	item[T]
	key   uint64 // the key's hash, or the place in order
	retry *retry
}

// A slot is what became of a job.
type slot[U any] struct {
	item[U]
	state outcome
}

type outcome uint8

const (
	undecided outcome = iota // it is in a call or a backoff
	succeeded
	gone     // it has been dealt with, and has no result
	goneLast // like gone, but left for redelivery by a halted stage
)

func newPool[T, U any](s *stage, f flow, workers int, fn func(context.Context, T) (U, error)) *pool[T, U] {
	r := s.run
	p := &pool[T, U]{stage: s, fn: fn, results: newQueue[U](r, workers), ahead: max(4*workers, 2*maxWindow)}
	p.mu, p.out = p.results.mu, p.results.outlet(f)
	p.crew.init(p.mu, workers)
	p.window.init(p.mu)
	s.sweep = p.sweep
	s.tally.meters, s.tally.backlogs = nil, append(s.tally.backlogs, p.backlog)
	for range workers {
		w, m := r.newWatch(), new(meter)
		s.tally.meters = append(s.tally.meters, m)
		r.addLane(func() { p.serve(w, m) })
	}
	return p
}

func (p *pool[T, U]) backlog() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.line.len + p.parked + p.due.len + p.resting
}

// submit puts jobs in line, and returns once there is room for another.
func (p *pool[T, U]) submit(w *watch, jobs []job[T]) {
	p.mu.Lock()
	for len(jobs) > 0 && !p.stage.halted.Load() {
		for room := true; room && len(jobs) > 0; room = !p.full(p.window.limit) {
			if p.ordered {
				jobs[0].key = p.first + uint64(p.placed)
				p.placed++
			}
			p.line.push(jobs[0])
			p.jobs, jobs = p.jobs+1, jobs[1:]
		}
		p.crew.call()
		for p.full(p.window.limit) && !p.stage.halted.Load() {
			p.window.await(w)
		}
	}
	p.mu.Unlock()
	for _, j := range jobs {
		j.handle.Release()
	}
}

func (p *pool[T, U]) full(line int) bool {
	return p.line.len >= line || p.placed >= p.ahead || int64(p.jobs) > p.stage.run.Budget.Records
}

// offerRoom lets submit go on once the line is half empty, so that it runs in bursts.
func (p *pool[T, U]) offerRoom() {
	if p.window.awaited() && !p.full(p.window.limit/2+1) {
		p.window.open()
	}
}

func (p *pool[T, U]) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.crew.callAll()
}

// serve is one worker's life.
func (p *pool[T, U]) serve(w *watch, m *meter) {
	defer p.results.close()
	defer w.leave()
	var j job[T]
	var result slot[U]
	p.mu.Lock()
	for more := false; more || p.next(w, &j); {
		if p.offerRoom(); p.line.len+p.due.len > 0 {
			p.crew.call()
		}
		started := p.ordered && p.startInOrder(&j)
		p.mu.Unlock()
		p.attempt(w, m, &j, &result, started)
		p.mu.Lock()
		p.crew.calls++
		more = p.finish(&j, &result)
		if result = (slot[U]{}); p.results.full() {
			p.results.window.await(w)
		}
	}
	p.mu.Unlock()
}

// next waits for a job that can run, and reports false once there will be none.
func (p *pool[T, U]) next(w *watch, j *job[T]) bool {
	for !p.pick(j) {
		*j = job[T]{}
		p.offerRoom()
		// Once halted, a call that never returns must not keep the other workers from ending.
		if p.closed && p.jobs == 0 || p.stage.halted.Load() && p.resting == 0 {
			p.crew.callAll()
			return false
		}
		w.leave()
		p.crew.rest()
	}
	return true
}

func (p *pool[T, U]) pick(j *job[T]) bool {
	if p.due.len > 0 {
		*j = p.due.pop()
		return true
	}
	for p.line.len > 0 {
		if *j = p.line.pop(); p.busy == nil {
			return true
		}
		behind, busy := p.busy[j.key]
		if !busy {
			p.busy[j.key] = nil
			return true
		}
		if behind == nil {
			behind = new(deque[job[T]])
			p.busy[j.key] = behind
		}
		behind.push(*j)
		p.parked++
	}
	return false
}

// startInOrder starts a job under the lock. Left to the workers, a stop or a revoke could refuse one job after a later
// one had started.
func (p *pool[T, U]) startInOrder(j *job[T]) bool {
	s := p.stage
	return !s.pure && s.limiter == nil && !s.halted.Load() && j.handle.Start()
}

// attempt makes one call.
func (p *pool[T, U]) attempt(w *watch, m *meter, j *job[T], result *slot[U], started bool) {
	s := p.stage
	result.handle, result.state = j.handle, gone
	if !started && (j.retry == nil && !s.admit(w, j.handle) || j.retry != nil && !s.readmit(w, j.handle)) {
		if s.forget(j.retry); s.halted.Load() {
			result.state = goneLast
		}
		return
	}
	var err error
	if result.value, err = try(s, w, m, p.fn, j.value, j.handle); err != nil {
		if j.retry = s.failed(w, j.handle, err, j.retry); j.retry != nil {
			result.state = undecided
		} else if s.halted.Load() && !s.finishing.Load() {
			result.state = goneLast
		}
	} else if s.succeeded(j.retry); p.out.acks && !p.ordered {
		done(j.handle)
	} else {
		result.state = succeeded
	}
}

// finish acts on a call's result. If another job of its key is to run next, it puts that in j and reports true.
func (p *pool[T, U]) finish(j *job[T], result *slot[U]) bool {
	if result.state == undecided {
		p.backOff(*j)
		return false
	}
	p.jobs--
	if p.ordered {
		p.emitInOrder(j.key, result)
	} else if result.state == succeeded {
		p.emit(result)
	}
	if p.busy == nil {
		return false
	}
	if p.parked == 0 || p.busy[j.key].length() == 0 {
		delete(p.busy, j.key)
		return false
	}
	p.parked--
	if *j = p.busy[j.key].pop(); p.due.len > 0 { // take turns with keys whose backoff is over
		p.due.push(*j)
		return false
	}
	return true
}

func (p *pool[T, U]) backOff(j job[T]) {
	p.resting++
	p.stage.backOff(j.retry, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.resting--
		p.due.push(j)
		p.crew.call()
	})
}

func (p *pool[T, U]) emitInOrder(place uint64, result *slot[U]) {
	i := int(place - p.first)
	if i == 0 && p.slots.len == 0 {
		p.emitFirst(result)
		return
	}
	for p.slots.len <= i {
		p.slots.push(slot[U]{})
	}
	for *p.slots.at(i) = *result; p.slots.len > 0 && p.slots.at(0).state != undecided; {
		*result = p.slots.pop()
		p.emitFirst(result)
	}
}

func (p *pool[T, U]) emitFirst(result *slot[U]) {
	p.first, p.placed = p.first+1, p.placed-1
	if p.broken = p.broken || result.state == goneLast; result.state == succeeded {
		p.emit(result)
	}
}

func (p *pool[T, U]) emit(result *slot[U]) {
	if p.broken || !p.results.add(result.value, result.handle) {
		result.handle.Release()
	}
}

// sweep releases parked jobs that are no longer wanted: the call that they wait for may never return.
func (p *pool[T, U]) sweep() {
	var vain []*ack.Handle
	p.mu.Lock()
	for _, behind := range p.busy {
		for i := behind.length(); i > 0; i-- {
			if j := behind.pop(); p.stage.wants(j.handle) {
				behind.push(j)
			} else {
				vain = append(vain, j.handle)
			}
		}
	}
	p.jobs, p.parked = p.jobs-len(vain), p.parked-len(vain)
	if len(vain) > 0 || p.stage.halted.Load() {
		p.window.open()
		p.crew.callAll()
	}
	p.mu.Unlock()
	for _, h := range vain {
		h.Release()
	}
}
