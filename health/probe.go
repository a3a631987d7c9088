package health

import (
	"context"
	"errors"
	"fmt"
)

// A Probe is one question about a snapshot. It returns nil for yes, and otherwise every reason against, joined.
type Probe func(Snapshot) error

// Live fails with a [*Fault] or a [*MaxAgeError] when the process should be restarted.
func Live(s Snapshot) error {
	var reasons []error
	if s.Fault != nil {
		reasons = append(reasons, s.Fault)
	}
	for _, overdue := range s.Overdue {
		reasons = append(reasons, overdue)
	}
	return errors.Join(reasons...)
}

// Ready fails unless the pipeline is live, running and free of any [Condition].
func Ready(s Snapshot) error {
	reasons := []error{Live(s)}
	if s.Phase != Running {
		reasons = append(reasons, fmt.Errorf("health: the pipeline is %s", s.Phase))
	}
	for _, condition := range s.Conditions {
		reasons = append(reasons, condition)
	}
	return errors.Join(reasons...)
}

// Started fails until the pipeline has started, and if it stopped on an error.
func Started(s Snapshot) error {
	if s.Phase == Idle || s.Phase == Starting || s.Fault != nil {
		return Ready(s)
	}
	return nil
}

// A Checker puts a probe to a pipeline, in the form that other health frameworks take.
type Checker struct {
	Probe    Probe
	Pipeline Reporter
}

// Check returns the probe's answer. It does not block, so it ignores the context.
func (c Checker) Check(context.Context) error { return c.Probe(c.Pipeline.Snapshot()) }
