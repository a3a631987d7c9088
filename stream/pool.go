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
	results *queue[U]
	out     *outlet[U]
	ordered bool
	ahead   int // how many values an ordered pool takes beyond the first unfinished one

	mu      sync.Mutex
	line    deque[job[T]]
	due     deque[job[T]]             // their backoff is over; they still hold their keys
	busy    map[uint64]*deque[job[T]] // nil unless keyed; an entry is nil until something is parked
	window  window
	jobs    int // submitted and not finished
	resting int // in backoff
	closed  bool

	work   sync.Cond
	idle   int
	waking bool // an idle worker has been signalled and has not run yet

	slots  deque[slot[U]] // of an ordered pool, from the first unfinished value
	first  uint64         // the place of slots' first
	broken bool           // a value was released, so later results would be out of order
}

type job[T any] struct {
	item[T]
	key   uint64 // the key's hash, or the place in order
	retry *retry
}

type slot[U any] struct {
	item[U]
	finished, ok bool
	breaks       bool // the stage had halted when it gave the value up
}

func newPool[T, U any](s *stage, f flow, workers int, fn func(context.Context, T) (U, error)) *pool[T, U] {
	r := s.run
	p := &pool[T, U]{stage: s, fn: fn, results: newQueue[U](r, workers), ahead: max(4*workers, 2*maxWindow)}
	p.out = p.results.outlet(f)
	p.work.L = &p.mu
	p.window.init(&p.mu)
	s.sweep = p.sweep
	for range workers {
		w := r.newWatch()
		r.addLane(func() { p.serve(w) })
	}
	return p
}

// submit puts a job in line, then waits until there is room for another.
func (p *pool[T, U]) submit(w *watch, j job[T]) {
	p.mu.Lock()
	if p.stage.halted.Load() {
		p.mu.Unlock()
		j.handle.Release()
		return
	}
	if p.ordered {
		j.key = p.first + uint64(p.slots.len)
		p.slots.push(slot[U]{})
	}
	p.jobs++
	p.line.push(j)
	p.wake()
	for p.full(p.window.limit) && !p.stage.halted.Load() {
		p.window.await(w)
	}
	p.mu.Unlock()
}

func (p *pool[T, U]) full(line int) bool {
	return p.line.len >= line || p.slots.len >= p.ahead || int64(p.jobs) > p.stage.run.Budget.Records
}

// offerRoom lets submit go on once the line is half empty, so that it runs in bursts.
func (p *pool[T, U]) offerRoom() {
	if !p.full(p.window.limit/2 + 1) {
		p.window.open()
	}
}

// wake signals one idle worker, which wakes the next if work remains. Slow calls thus spread over all workers, and
// quick ones are done by those that are awake.
func (p *pool[T, U]) wake() {
	if p.idle > 0 && !p.waking && p.line.len+p.due.len > 0 {
		p.waking = true
		p.work.Signal()
	}
}

func (p *pool[T, U]) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.work.Broadcast()
}

// serve is one worker's life.
func (p *pool[T, U]) serve(w *watch) {
	defer p.results.close()
	defer w.leave()
	p.mu.Lock()
	j, ok := p.next(w)
	for ok {
		p.mu.Unlock()
		result, again := p.attempt(w, j)
		p.mu.Lock()
		if !again {
			if j, ok = p.finish(j, result); ok {
				continue
			}
		}
		j, ok = p.next(w)
	}
	p.mu.Unlock()
}

// next waits for a job that can run, and reports false once there will be none.
func (p *pool[T, U]) next(w *watch) (job[T], bool) {
	for {
		j, ok := p.pick()
		p.offerRoom()
		if ok {
			p.wake()
			return j, true
		}
		// Once halted, a call that never returns must not keep the other workers from ending.
		if p.closed && p.jobs == 0 || p.stage.halted.Load() && p.resting == 0 {
			p.work.Broadcast()
			return j, false
		}
		w.leave()
		p.idle++
		p.work.Wait()
		p.idle--
		p.waking = false
	}
}

func (p *pool[T, U]) pick() (j job[T], ok bool) {
	if p.due.len > 0 {
		return p.due.pop(), true
	}
	for p.line.len > 0 {
		j = p.line.pop()
		if p.busy == nil {
			return j, true
		}
		parked, busy := p.busy[j.key]
		if !busy {
			p.busy[j.key] = nil
			return j, true
		}
		if parked == nil {
			parked = new(deque[job[T]])
			p.busy[j.key] = parked
		}
		parked.push(j)
	}
	return job[T]{}, false
}

// attempt makes one call. If the job is to be tried again, it comes back through due.
func (p *pool[T, U]) attempt(w *watch, j job[T]) (result slot[U], again bool) {
	s := p.stage
	if p.ordered && !p.out.acks {
		p.results.awaitRoom(w)
	}
	if !s.admit(w, j.handle) {
		s.forget(j.retry)
		return result, false
	}
	u, err := try(s, w, p.fn, j.value, j.handle)
	if err != nil {
		return result, p.failed(w, j, err)
	}
	s.succeeded(j.retry)
	switch {
	case p.ordered:
		result = slot[U]{item: item[U]{u, j.handle}, ok: true}
	case p.out.acks:
		done(j.handle)
	default:
		p.results.push(w, u, j.handle) // before the key is free, which keeps its results in order
	}
	return result, false
}

func (p *pool[T, U]) failed(w *watch, j job[T], err error) (again bool) {
	if j.retry = p.stage.failed(w, j.handle, err, j.retry); j.retry == nil {
		return false
	}
	p.mu.Lock()
	p.resting++
	p.mu.Unlock()
	p.stage.backOff(j.retry, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.resting--
		p.due.push(j)
		p.wake()
	})
	return true
}

// finish takes a job out of the pool, and returns the next of its key if there is one.
func (p *pool[T, U]) finish(j job[T], result slot[U]) (next job[T], ok bool) {
	p.jobs--
	if p.ordered {
		p.emitInOrder(j.key, result)
	}
	if p.busy == nil {
		return next, false
	}
	parked := p.busy[j.key]
	if parked == nil || parked.len == 0 {
		delete(p.busy, j.key)
		return next, false
	}
	if p.due.len > 0 { // take turns with keys whose backoff is over
		p.due.push(parked.pop())
		return next, false
	}
	p.offerRoom()
	return parked.pop(), true
}

func (p *pool[T, U]) emitInOrder(place uint64, result slot[U]) {
	result.finished, result.breaks = true, !result.ok && p.stage.halted.Load()
	*p.slots.at(int(place - p.first)) = result
	for p.slots.len > 0 && p.slots.at(0).finished {
		s := p.slots.pop()
		p.first++
		p.broken = p.broken || s.breaks
		if s.ok && p.broken {
			s.handle.Release()
		} else if s.ok {
			p.results.push(nil, s.value, s.handle)
		}
	}
}

// sweep releases parked jobs that are no longer wanted: the call that they wait for may never return.
func (p *pool[T, U]) sweep() {
	var vain []*ack.Handle
	p.mu.Lock()
	for _, parked := range p.busy {
		if parked == nil {
			continue
		}
		for range parked.len {
			if j := parked.pop(); p.stage.wants(j.handle) {
				parked.push(j)
			} else {
				vain = append(vain, j.handle)
			}
		}
	}
	p.jobs -= len(vain)
	if len(vain) > 0 || p.stage.halted.Load() {
		p.window.open()
		p.work.Broadcast()
	}
	p.mu.Unlock()
	for _, h := range vain {
		h.Release()
	}
}
