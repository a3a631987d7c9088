package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/chans"
)

// With the default drain limit, these keep a stop under 30 s.
const (
	cancelGrace = time.Second     // for cancelled calls to return
	closeLimit  = 8 * time.Second // for the last commit and for closing clients
)

var (
	errCutShort = errors.New("stream: the pipeline was aborted, or its drain limit has passed")
	errOver     = errors.New("stream: the pipeline has stopped")
)

// execute takes a run that is built through its life.
func (r *run) execute(ctx context.Context) error {
	var closers []func(context.Context) error
	if ctx.Err() != nil {
		r.drain()
	}
	if r.err() == nil && !chans.Closed(r.draining) {
		closers = r.open(ctx)
	}
	if r.err() == nil && !chans.Closed(r.draining) {
		r.advance(health.Running)
		r.work(ctx)
	}
	stopped, cutShort := chans.Closed(r.draining), chans.Closed(r.aborted)
	r.advance(health.Draining)
	closing, cancel := r.closingContext(cutShort)
	defer cancel()
	if r.finish(closing, !stopped) {
		r.SetComplete()
	}
	r.Epoch.End(errOver)
	r.close(closing, closers)
	r.advance(health.Stopped)
	r.Log.Debug("stopped", "left_in_flight", r.snapshot().InFlight)
	if err := r.err(); err != nil {
		return err
	}
	if stopped && r.traits.Finite || cutShort && r.volatile {
		return ErrIncomplete
	}
	return nil
}

// open opens the parts, until one fails or the run is stopped, and returns how to close them.
func (r *run) open(ctx context.Context) (closers []func(context.Context) error) {
	defer context.AfterFunc(ctx, r.drain)()
	opening, cancel := context.WithCancel(r.ctx)
	var canceller sync.WaitGroup
	defer canceller.Wait()
	defer cancel()
	canceller.Go(func() {
		select {
		case <-r.draining:
			cancel()
		case <-opening.Done():
		}
	})
	for _, p := range slices.Backward(r.parts) {
		var closer func(context.Context) error
		err := supervise(opening, r.Drain+cancelGrace, func() (err error) { closer, err = p.open(opening); return err })
		if err != nil && (!chans.Closed(r.draining) || errors.Is(err, ErrAbandoned)) {
			r.note(fmt.Errorf("stream: opening %q: %w", p.name, err))
		}
		if err != nil {
			break
		}
		closers = append(closers, func(ctx context.Context) error {
			if err := supervise(ctx, cancelGrace, func() error { return closer(ctx) }); err != nil {
				return fmt.Errorf("stream: closing %q: %w", p.name, err)
			}
			return nil
		})
	}
	return closers
}

// supervise calls fn, and abandons it if it outlasts ctx by more than the grace.
func supervise(ctx context.Context, grace time.Duration, fn func() error) error {
	result := make(chan error, 1)
	go func() {
		err := errGoexit
		defer func() { result <- err }()
		err = protect(fn)
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(grace):
		return ErrAbandoned
	}
}

// closingContext gives the last commit what the drain has left of its time, on top of closeLimit.
func (r *run) closingContext(cutShort bool) (context.Context, context.CancelFunc) {
	limit := closeLimit
	if !cutShort {
		r.mu.Lock()
		limit += max(0, r.Drain-time.Since(r.stopBegan))
		r.mu.Unlock()
	}
	return context.WithTimeout(context.WithoutCancel(r.ctx), limit)
}

func (r *run) close(ctx context.Context, closers []func(context.Context) error) {
	for _, closer := range slices.Backward(closers) {
		r.note(closer(ctx))
	}
	for _, exit := range r.onExit {
		exit()
	}
}

// work runs the lanes until they have ended or are abandoned.
func (r *run) work(ctx context.Context) {
	var helpers sync.WaitGroup
	done, over := make(chan struct{}), make(chan struct{})
	defer helpers.Wait()
	defer close(over)
	helpers.Go(func() { r.patrol(over) })
	go func() {
		defer close(done)
		var lanes, policyLanes sync.WaitGroup
		for _, lane := range r.policyLanes {
			policyLanes.Go(lane)
		}
		for _, lane := range r.lanes {
			lanes.Go(lane)
		}
		lanes.Wait()
		for _, lane := range r.policies {
			lane.queue.close()
		}
		policyLanes.Wait()
	}()

	select {
	case <-done:
		return
	case <-ctx.Done():
		r.drain()
	case <-r.draining:
	}
	r.Log.Info("draining", "in_flight", r.snapshot().InFlight, "limit", r.Drain)
	select {
	case <-done:
		return
	case <-time.After(r.Drain):
		r.Log.Warn("the drain limit has passed: cancelling what is left", "in_flight", r.snapshot().InFlight)
		r.abort()
	case <-r.aborted:
	}
	select {
	case <-done:
	case <-time.After(cancelGrace):
		r.note(r.abandoned())
	}
}

// announce closes the channel, and reports whether it was open. sync.Once would not do: a drain can cause a failure,
// which drains.
func (r *run) announce(event chan struct{}) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if chans.Closed(event) {
		return false
	}
	close(event)
	return true
}

// drain stops the sources, and the stages that work would start at. The end of input does the rest.
func (r *run) drain() {
	if !r.announce(r.draining) {
		return
	}
	r.advance(health.Draining)
	for _, s := range r.stages {
		if s.haltsOnDrain {
			s.haltForDrain()
		}
	}
	r.Flush()
}

// abort cancels all work, and frees every goroutine that is not in user code.
func (r *run) abort() {
	r.drain()
	if !r.announce(r.aborted) {
		return
	}
	for _, s := range r.stages {
		s.halt()
	}
	r.Epoch.End(errCutShort)
	for _, free := range r.onAbort {
		free()
	}
}

// abandoned names the calls that are still running.
func (r *run) abandoned() error {
	r.dog.mu.Lock()
	defer r.dog.mu.Unlock()
	var errs []error
	for _, w := range r.dog.watches {
		if id, _ := w.look(time.Now()); id != 0 && len(errs) < maxErrors {
			errs = append(errs, newFailure(r.stages[id-1], w.seen.handle, ErrAbandoned, 1))
		}
	}
	for _, s := range r.stages {
		if s.reading.Load() && len(errs) == 0 {
			errs = append(errs, newFailure(s, nil, ErrAbandoned, 1))
		}
	}
	if len(errs) == 0 {
		return ErrAbandoned
	}
	return errors.Join(errs...)
}
