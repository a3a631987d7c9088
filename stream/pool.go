package stream

import (
	"context"
	"math"
	"sync"

	"github.com/weir/weir/internal/chans"
)

// A pool runs one stage's calls on several workers, oldest value first.
//
// Values wait in one line. A worker that finds the next one's key busy parks it behind that key and looks further, and
// what is parked goes ahead of the line when its key is free. So the key table holds only the keys at work, and
// finished records stay close together, which keeps the gap map short.
//
// The stages after the pool run on its workers too, one at a time, and there is one worker more than may be in calls.
// A lone value thus goes on with no hand-over, and a slow stage after the pool takes no worker from it.
type pool[T, U any] struct {
	stage   *stage
	fn      func(context.Context, T) (U, error)
	workers int // that may be in calls
	ordered bool
	ahead   int // how many values an ordered pool takes beyond the first unfinished one

	mu     sync.Mutex
	crew   crew
	line   deque[job[T]]
	due    deque[job[T]] // they hold their keys: their turn has come, or their backoff is over
	window window
	keys   keys[T] // its table is nil unless the pool is keyed
	order  order[U]

	jobs    int // submitted and not finished
	calling int
	resting int // in backoff
	closed  bool

	results  tray[U]
	emitting bool
	ended    bool // the outlet has been told
	broken   bool // an ordered value was given up after the stage halted, so later results would be out of order
}

type job[T any] struct {
	item[T]
	key   uint64 // the key's hash, or the place in order
	retry *retry
}

func newPool[T, U any](s *stage, f flow, workers int, fn func(context.Context, T) (U, error)) *pool[T, U] {
	r := s.run
	p := &pool[T, U]{stage: s, fn: fn, workers: workers, ahead: max(4*workers, 2*maxWindow)}
	p.results.open(f, &p.mu)
	p.results.window.init(&p.mu)
	p.window.init(&p.mu)
	p.crew.init(&p.mu, workers+1)
	s.sweep, r.onAbort = p.sweep, append(r.onAbort, p.sweep)
	s.tally.workers, s.tally.meters, s.tally.backlogs = workers, nil, append(s.tally.backlogs, p.backlog)
	for range workers + 1 {
		w, m := r.newWatch(), new(meter)
		s.tally.meters = append(s.tally.meters, m)
		r.addLane(func() { p.serve(w, m) })
	}
	return p
}

func (p *pool[T, U]) backlog() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.line.len + p.keys.parked + p.due.len + p.resting
}

// submit puts jobs in line, and returns once there is room for another.
func (p *pool[T, U]) submit(w *watch, jobs []job[T]) {
	p.mu.Lock()
	for len(jobs) > 0 && !p.stage.halted.Load() {
		n := min(len(jobs), max(1, p.room()))
		for i := 0; p.ordered && i < n; i++ {
			jobs[i].key = p.order.place()
		}
		p.line.push(jobs[:n]...)
		p.jobs, jobs = p.jobs+n, jobs[n:]
		p.delegate()
		for p.room() <= 0 && !p.stage.halted.Load() {
			p.window.await(w)
		}
	}
	p.mu.Unlock()
	for _, j := range jobs {
		j.handle.Release()
	}
}

// room returns how many more jobs the pool may take.
func (p *pool[T, U]) room() int {
	budget := min(int(p.stage.run.Budget.Records), math.MaxInt-1)
	return min(p.window.limit-p.line.len, p.ahead-p.order.placed, budget+1-p.jobs)
}

// offerRoom lets submit go on once a quarter of the line is free: it then runs in bursts, and wakes before the line is
// empty.
func (p *pool[T, U]) offerRoom() {
	if p.isAwaited() && p.room() > 0 {
		p.window.open()
	}
}

func (p *pool[T, U]) isAwaited() bool { return p.window.full && 4*p.line.len <= 3*p.window.limit }

func (p *pool[T, U]) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.crew.callAll()
}

// serve is one worker's life.
func (p *pool[T, U]) serve(w *watch, m *meter) {
	p.mu.Lock()
	for {
		if p.mayEmit() {
			p.emit()
		} else if p.mayCall() {
			p.work(w, m)
		} else if !p.isOver() {
			p.crew.rest()
		} else {
			break
		}
	}
	last := !p.emitting && !p.ended
	p.ended = p.ended || last
	p.crew.callAll()
	p.mu.Unlock()
	if last {
		defer p.results.out.watch.leave()
		p.results.out.end()
	}
}

func (p *pool[T, U]) mayEmit() bool { return !p.emitting && len(p.results.items) > 0 }

// mayCall is false while the results are backed up, but for a halted stage, which only lets its values go.
func (p *pool[T, U]) mayCall() bool {
	return p.line.len+p.due.len > 0 && p.calling < p.workers && (!p.results.full() || p.stage.halted.Load())
}

// isOver reports whether no more results will come. After an abort, a call that never returns must not keep the other
// workers from ending.
func (p *pool[T, U]) isOver() bool {
	return p.closed && p.jobs == 0 || p.stage.halted.Load() && p.resting == 0 && (p.calling == 0 || chans.Closed(p.stage.run.aborted))
}

// delegate calls another worker if there is anything for it to do.
func (p *pool[T, U]) delegate() {
	if p.crew.canCall() && (p.mayEmit() || p.mayCall()) {
		p.crew.call()
	}
}

// emit runs the following stages with the results that are there.
func (p *pool[T, U]) emit() {
	p.emitting = true
	if p.line.len+p.due.len > 0 && p.crew.canCall() {
		p.crew.call()
	}
	defer p.results.out.watch.leave()
	p.results.emit(&p.mu)
	p.emitting = false
}

// work makes calls for as long as it may. It is one long function because each call to another would cost a twentieth
// of its time.
func (p *pool[T, U]) work(w *watch, m *meter) {
	defer w.leave()
	for s := p.stage; p.mayCall(); {
		var j job[T]
		if p.due.len > 0 {
			j = p.due.pop()
		} else if j = p.line.pop(); p.keys.busy != nil && !p.keys.claim(&j) {
			continue
		}
		p.calling++
		if p.isAwaited() {
			p.offerRoom()
		}
		if p.crew.canCall() {
			p.delegate()
		}
		// Left to the workers, a stop or a revoke could refuse one job after a later one had started.
		admitted := !s.pure && s.limiter == nil && !s.halted.Load() && j.handle.Start()
		p.mu.Unlock()

		result, err := slot[U]{item[U]{handle: j.handle}, succeeded}, errNotTried
		if admitted || s.admitAttempt(w, j.handle, j.retry) {
			result.value, err = try(s, w, m, p.fn, j.value, j.handle)
		}
		if err != nil {
			result.state = p.setback(w, &j, err)
		} else if s.succeeded(j.retry); p.results.out.acks && !p.ordered {
			done(j.handle)
			result.state = gone
		}

		p.mu.Lock()
		p.calling--
		p.crew.calls++
		p.finish(&j, &result)
	}
	p.offerRoom() // not deferred: a call that ends its goroutine does so without the lock
}

// setback deals with a job that was refused or has failed.
func (p *pool[T, U]) setback(w *watch, j *job[T], err error) outcome {
	s, refused := p.stage, err == errNotTried //nolint:errorlint // it is never wrapped
	if refused {
		s.forget(j.retry)
	} else if j.retry = s.failed(w, j.handle, err, j.retry); j.retry != nil {
		return undecided
	}
	if s.halted.Load() && (refused || !s.finishing.Load()) {
		return goneLast
	}
	return gone
}

// finish acts on a call's result.
func (p *pool[T, U]) finish(j *job[T], result *slot[U]) {
	if result.state == undecided {
		p.backOff(*j)
		return
	}
	p.jobs--
	if !p.ordered || p.order.isNext(j.key) {
		p.pass(result)
	} else {
		p.order.insert(j.key, *result, p.pass)
	}
	if p.keys.busy != nil {
		p.keys.handOn(j.key, &p.due)
	}
}

func (p *pool[T, U]) pass(result *slot[U]) {
	switch {
	case result.state != succeeded:
		p.broken = p.broken || p.ordered && result.state == goneLast
	case p.broken || p.ended:
		result.handle.Release()
	default:
		if p.results.items = append(p.results.items, result.item); p.results.full() {
			p.results.window.filled()
		}
	}
}

func (p *pool[T, U]) backOff(j job[T]) {
	p.resting++
	p.stage.backOff(j.retry, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.resting--
		p.due.push(j)
		p.delegate()
	})
}

// sweep releases parked jobs that are no longer wanted: the call that they wait for may never return.
func (p *pool[T, U]) sweep() {
	p.mu.Lock()
	vain := p.keys.unpark(func(j *job[T]) bool { return p.stage.wants(j.handle) })
	p.jobs -= len(vain)
	if len(vain) > 0 || p.stage.halted.Load() {
		p.window.open()
		p.crew.callAll()
	}
	p.mu.Unlock()
	for _, j := range vain {
		j.handle.Release()
	}
}
