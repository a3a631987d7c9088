package stream

import (
	"context"
	"fmt"

	"github.com/weir/weir/ack"
)

// A Failure is a value that a stage gave up on. It is what a policy gets, and what Run returns if there is none.
type Failure struct {
	Stage    string
	Attempts int
	// Origins lists the source records behind the value: several for a batch, none for a source that names none.
	Origins []ack.Origin
	Err     error
}

func newFailure(s *stage, h *ack.Handle, err error, attempts int) *Failure {
	f := &Failure{Stage: s.name, Attempts: attempts, Err: err}
	seen := map[*ack.Handle]bool{}
	for source := range h.Sources() {
		if !seen[source] && (source.Live() || !h.Live()) {
			seen[source] = true
			f.Origins = append(f.Origins, source.Origin())
		}
	}
	return f
}

func (f *Failure) Error() string {
	text := fmt.Sprintf("stream: stage %q failed", f.Stage)
	if len(f.Origins) > 0 {
		text += " on " + f.Origins[0].String()
	}
	if len(f.Origins) > 1 {
		text += fmt.Sprintf(" and %d more", len(f.Origins)-1)
	}
	if f.Attempts > 1 {
		text += fmt.Sprintf(" after %d attempts", f.Attempts)
	}
	return fmt.Sprintf("%s: %v", text, f.Err)
}

func (f *Failure) Unwrap() error { return f.Err }

// A PanicError is a panic in user code.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v\n\n%s", e.Value, e.Stack) }

// Unwrap returns the panic's value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// OnFailure sets the policy for values that have failed for good. A policy is a sink of failures: [Ignore] to skip
// them, sink.DeadLetter to keep them in a topic, or [Each] with a function of your own, whose context identifies the
// record. The record is acked once the policy has finished with it, and later records do not wait for that. If the
// policy fails, the pipeline stops.
func OnFailure(policy Sink[*Failure]) Option {
	return option(anyStage, func(s *settings) { s.policy = &policy }, true, "")
}

// StopOnFailure is the default policy: commit the progress made and end Run with the failure. It is for a stage that
// must not follow the pipeline's policy.
func StopOnFailure() Option {
	return option(anyStage, func(s *settings) { s.policy = nil }, true, "")
}

// Ignore is the policy that skips failed values. It calls report, which may be nil, with each.
func Ignore(report func(*Failure)) Sink[*Failure] {
	return Each(func(_ context.Context, f *Failure) error {
		if report != nil {
			report(f)
		}
		return nil
	}, Name("ignore"))
}

// giveUp hands a failed value to the policy. With a watch it may wait for room there; without, it never blocks.
func (s *stage) giveUp(w *watch, h *ack.Handle, err error, attempts int) {
	if s.failures == nil {
		s.stop(h, newFailure(s, h, err, attempts))
		return
	}
	if s.run.Requeue != nil && s.run.Requeue(h, err) {
		return
	}
	s.tally.givenUp.Add(1)
	s.logRecord("a record failed and goes to the failure policy", h, attempts)
	s.failures.push(w, newFailure(s, h, err, attempts), h)
}

// stop ends the pipeline on a failure. The stage halts first, so that it starts nothing after the failed value.
func (s *stage) stop(h *ack.Handle, f *Failure) {
	s.run.note(f)
	s.haltWithUpstream()
	_ = h.Nack(f) // the failure is reported whether or not the record is still ours
	s.run.drain()
}

func (s *stage) logRecord(message string, h *ack.Handle, attempts int) {
	o := h.Origin()
	s.run.Log.Warn(message, "stage", s.name, "topic", o.Topic, "partition", o.Partition, "offset", o.Offset, "attempts", attempts)
}

// A policyLane feeds one policy with the failures of every stage that has it.
type policyLane struct {
	policy *Sink[*Failure]
	queue  *queue[*Failure]
}

func (r *run) failureQueue(s *stage) *queue[*Failure] {
	if s.policy == nil {
		return nil
	}
	if r.inPolicy {
		s.refuse("a failure policy cannot have a policy of its own; leave OnFailure out")
		return nil
	}
	for _, lane := range r.policies {
		if lane.policy == s.policy {
			return lane.queue
		}
	}
	q := newQueue[*Failure](r, 1)
	r.policies = append(r.policies, policyLane{s.policy, q})
	return q
}

// buildPolicies adds the policies' sinks to a run whose other stages are built.
func (r *run) buildPolicies(traits Traits) {
	if r.Requeue != nil && r.defaults.policy == nil {
		r.refuse("a share group archives a record that keeps stopping its pipeline; give To an OnFailure policy: sink.DeadLetter, Ignore or your own")
	}
	r.inPolicy, r.defaults.policy, r.sinkOptions = true, nil, nil
	for _, lane := range r.policies {
		lane.policy.attach(lane.queue.outlet(flow{run: r, Traits: traits, intercepted: true}))
	}
}
