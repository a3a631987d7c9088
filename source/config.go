package source

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/resume"
)

// Config sets up a [Kafka] source.
type Config struct {
	// Conn holds franz-go's options: the brokers, TLS and SASL, and such group options as kgo.InstanceID for static
	// membership and kgo.ServerSideBalancer for the KIP-848 protocol. Sinks inherit it. Options that would undo a
	// guarantee, such as those for commits, are refused.
	Conn []kgo.Opt
	// Hooks, if set, is called for each client that the pipeline opens, with a name such as "source" or "sink:orders".
	// It must return new hooks each time.
	Hooks func(client string) []kgo.Hook

	// Group is the consumer group.
	Group string
	// Name, in place of Group, makes this the only instance: it reads all partitions with no group, notices new ones
	// within 5 s, and keeps its positions under that name in a store. A second instance with the name fences the first.
	Name string
	// Store, if set, keeps the positions, and is all that is consulted for them. With a Group they are copied to the
	// group's offsets, for the tools that show lag. A sink that is a store, such as postgres.Sink, takes its place.
	Store resume.Store
	// Topics must exist at start.
	Topics []string
	// Pattern, in place of Topics, is a regular expression that a topic's whole name must match. New topics are
	// noticed within 30 s.
	Pattern string
	// Partitions, with a Name, limits each of the Topics to these.
	Partitions []int32

	// Start is where to begin in a partition that has no stored position. The default is [Earliest].
	Start Start
	// UntilEnd makes the stream complete at the end offsets seen at start. With several members, each completes once
	// the whole group has got there. One that has read all, and must then hand records to another, ends with
	// stream.ErrIncomplete.
	UntilEnd bool
	// ContinueAfterLostData goes on from what is left when a position is no longer in the log, and logs and counts the
	// loss. By default Run ends with a [*LostDataError].
	ContinueAfterLostData bool

	// CommitInterval is the time between commits. The default is 5 s, or 100 ms with a sink that commits the
	// positions with its outputs.
	CommitInterval time.Duration
	// ManualCommit commits only at [Control.Commit], not even at a revoke or a stop.
	ManualCommit bool
	// OnCommit, if set, is called with the result of each attempt to store positions that have changed. It must be brief.
	OnCommit func(error)
	// Control, if set, steers the source while it runs.
	Control *Control

	// OnAssigned is called with the partitions gained, before any of their records is emitted.
	OnAssigned func(context.Context, []Partition)
	// OnRevoked is called with the partitions that are being given up, at a rebalance or a stop: after their work has
	// ended, and while a commit still counts.
	OnRevoked func(context.Context, []Partition)
	// OnLost is called with partitions that the group has already given to others. Nothing can be committed for them.
	// The three callbacks run one at a time and hold up the group, so their context ends after 5 s.
	OnLost func(context.Context, []Partition)
}

// A Partition names one partition of a topic.
type Partition struct {
	Topic     string
	Partition int32
}

// A Start is where to begin without a stored position. Any but [Earliest] is resolved when Run starts, and stored on
// assignment. A partition that appears later is read from its beginning.
type Start struct {
	latest bool
	at     *time.Time
}

// Earliest starts at the oldest record in the log.
func Earliest() Start { return Start{} }

// Latest starts with the records that are written from now on.
func Latest() Start { return Start{latest: true} }

// At starts at the first record whose timestamp is t or later, or as [Latest] if there is none.
func At(t time.Time) Start { return Start{at: &t} }

func (c Config) check() error {
	switch {
	case c.Group == "" && c.Name == "":
		return errors.New("the Group is empty; name the consumer group, or set Name and Store to read with none")
	case c.Group != "" && c.Name != "":
		return fmt.Errorf("the Group is %q and the Name is %q; set one of them", c.Group, c.Name)
	case len(c.Partitions) > 0 && (c.Group != "" || c.Pattern != "" || slices.Min(c.Partitions) < 0):
		return fmt.Errorf("the Partitions are %v; they must be 0 or more, and need a Name and Topics", c.Partitions)
	case (len(c.Topics) > 0) == (c.Pattern != ""):
		return fmt.Errorf("the Topics are %q and the Pattern is %q; set one of them", c.Topics, c.Pattern)
	case c.CommitInterval < 0:
		return fmt.Errorf("the CommitInterval is %v; it must be above 0, or 0 for the default", c.CommitInterval)
	case c.ManualCommit && c.Control == nil:
		return errors.New("the source has ManualCommit and no Control, so it could never commit; set Control")
	}
	for _, topic := range c.Topics {
		if err := kafka.CheckTopic(topic); err != nil {
			return fmt.Errorf("in Topics, %w", err)
		}
	}
	if _, err := regexp.Compile(c.Pattern); err != nil {
		return fmt.Errorf("the Pattern is %q; it must be a regular expression: %w", c.Pattern, err)
	}
	return nil
}

// A LostDataError says that a position is no longer in the log: retention has passed it, or the log was cut.
type LostDataError struct {
	Topic     string
	Partition int32
	// Position is the offset that was to be read next.
	Position int64
	// From and To bound the offsets that are gone: From up to, but not including, To.
	From, To int64
}

func (e *LostDataError) Error() string {
	cause := "were deleted before they were read"
	if e.To == e.Position {
		cause = "were cut from the log"
	}
	return fmt.Sprintf("source: topic %q partition %d: position %d is out of range: the offsets from %d up to %d %s; "+
		"reset the position, or set ContinueAfterLostData", e.Topic, e.Partition, e.Position, e.From, e.To, cause)
}
