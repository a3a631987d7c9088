package health

import (
	"fmt"
	"time"

	"github.com/weir/weir/ack"
)

// A Reporter has a state to be probed. *stream.Pipeline is one.
type Reporter interface {
	Snapshot() Snapshot
}

// A Phase is a step in a pipeline's life.
type Phase string

// The phases, in order.
const (
	Idle     Phase = "idle" // Run has not been called
	Starting Phase = "starting"
	Running  Phase = "running"
	Draining Phase = "draining"
	Stopped  Phase = "stopped"
)

// A Snapshot is the state of a pipeline at one moment. After Run has returned it is the state that Run left, and
// InFlight counts the records left for redelivery.
type Snapshot struct {
	Name  string
	Phase Phase
	// Fault is why the pipeline has stopped or is stopping, if for an error.
	Fault *Fault
	// Overdue lists the records held past the max age, oldest first and at most ten.
	Overdue []*MaxAgeError
	// Conditions lists what keeps the pipeline from being ready.
	Conditions []Condition
	// InFlight counts the records that Kafka sources have received and the pipeline has not settled.
	InFlight int
	// LostOffsets counts the offsets that left the log unread, where the user chose to go on.
	LostOffsets int64
	// RefusedAcks counts the times that a broker did not take a share group's acknowledgements for a partition.
	RefusedAcks int64
	// Partitions lists the partitions owned, by topic and number.
	Partitions []Partition
	// Stages lists the stages from the sources to the sinks, and then those of failure policies.
	Stages []Stage
	Counts Counts
}

// Oldest returns the partition with the oldest unsettled record, if there is one.
func (s Snapshot) Oldest() (oldest Partition, ok bool) {
	for _, p := range s.Partitions {
		if p.InFlight > 0 && (!ok || p.OldestAge > oldest.OldestAge) {
			oldest, ok = p, true
		}
	}
	return oldest, ok
}

// A Partition is the state of one partition that a source owns. An offset that is not known yet is -1.
type Partition struct {
	Topic     string
	Partition int32
	// Committed is the stored position: the offset at which the next owner would begin.
	Committed int64
	// End is the offset after the last record that can be read.
	End int64
	// Lag is the distance from Committed, or from the start of the log if there is none, to End.
	Lag int64
	// DoneAhead counts the offsets above Committed that were done at that commit.
	DoneAhead int64
	// Uncommitted counts the offsets from Committed that are done now with no gap below them, and BehindGap those that
	// are done now above a gap.
	Uncommitted, BehindGap int64
	// InFlight counts the records received and not settled.
	InFlight int
	// Oldest is the lowest unsettled offset, and OldestAge the time since that record was received.
	Oldest    int64
	OldestAge time.Duration
	// HeldBy names the stage that is calling, retrying or has yet to settle that record. It is empty while the record
	// waits in line, in a batch or for a broker.
	HeldBy string
	// Paused is true while the partition is not fetched, by request or for back pressure.
	Paused bool
}

// A Condition is something that the pipeline is waiting out.
type Condition struct {
	// Name is one word for its kind, such as "broker", "commit", "outage" or "retry".
	Name   string
	Detail string
	// Starting is true if the pipeline has not started until this condition ends.
	Starting bool
}

func (c Condition) Error() string { return "health: " + c.Name + ": " + c.Detail }

// A Fault is the error that stopped a pipeline.
type Fault struct {
	// Err is the error, whole. Probes never show it: any source, sink or callback may be user code.
	Err error
	// Stage and Origin name the stage and the record that failed, if any.
	Stage  string
	Origin ack.Origin
}

func (f *Fault) Error() string {
	if f.Stage == "" {
		return "health: the pipeline has stopped on an error, which Run returns"
	}
	return fmt.Sprintf("health: the pipeline has stopped: stage %q failed on %s", f.Stage, record(f.Origin))
}

func (f *Fault) Unwrap() error { return f.Err }

// A MaxAgeError names a record that has been unsettled for too long.
type MaxAgeError struct {
	// Stage holds the record. It is the source's name if no stage is known to.
	Stage string
	// Origin is zero if the source does not name its records.
	Origin      ack.Origin
	Age, MaxAge time.Duration
}

func (e *MaxAgeError) Error() string {
	return fmt.Sprintf("health: stage %q has left %s unsettled for %v, past the max age of %v",
		e.Stage, record(e.Origin), e.Age.Round(time.Millisecond), e.MaxAge)
}

func record(o ack.Origin) string {
	if o == (ack.Origin{}) {
		return "a value"
	}
	return o.String()
}
