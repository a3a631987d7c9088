package resume

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A Store keeps the positions of named consumers.
type Store interface {
	// Open begins a session, or fails quickly with the cause. Its context ends when Open has returned.
	Open(context.Context, Consumer) (Session, error)
}

// A Consumer is one running instance of whatever keeps positions.
type Consumer struct {
	// Name keeps its positions apart from those of other consumers in the store.
	Name string
	// Shared is true if several instances run at once and divide the keys among them. Otherwise Open fences every
	// earlier instance of the name.
	Shared bool
	// Conn is the source's connection to Kafka, if it has one, and Hooks makes the hooks for a client.
	Conn  []kgo.Opt
	Hooks func(client string) []kgo.Hook
	// OnFenced, if set, may be called by a store that notices a fence before the next Save does. It must not
	// close the session.
	OnFenced func(*FencedError)
	// OnProgress, if set, may be called while a long load goes on.
	OnProgress func(done, total int64)
}

// A Session is one instance's use of a store. Its methods must be safe from any goroutine. An error that no retry can
// mend must be marked with stream.Permanent; after any other the call is made again.
type Session interface {
	// Fence takes the keys over. Once it has returned, no other session's Save of them can succeed, unless that session
	// fences them in turn.
	Fence(context.Context, []Key) error
	// Load returns the latest positions of those of the keys that have one. If it cannot be sure of one, it fails.
	Load(context.Context, []Key) (map[Key]Position, error)
	// Save stores all the positions or none. If this session has not fenced a key, or another has since, it fails with
	// a [*FencedError].
	Save(context.Context, map[Key]Position) error
	Close(context.Context) error
}

// A Key names what a position is in: a partition, or for a source of your own, a name in Topic. Every store takes
// a Topic of up to 1,000 bytes of UTF-8 with no zero byte, and a Partition of 0 or more.
type Key struct {
	Topic     string
	Partition int32
}

// A Position is what a store keeps for a key. A store returns it as it was saved, and need not look inside.
type Position struct {
	// Offset is the next to read, and Gaps is the gap map of what is done above it.
	Offset int64  `json:"offset"`
	Gaps   string `json:"gaps,omitempty"`
	// LeaderEpoch and TopicID tell whether the log is still the one that was read.
	LeaderEpoch int32  `json:"leaderEpoch"`
	TopicID     string `json:"topicId,omitempty"`
	// Opaque is the position of a source of your own.
	Opaque []byte `json:"opaque,omitempty"`
}

// A FencedError says that another instance has taken over.
type FencedError struct {
	Consumer string
	// Keys lists what was taken over. It is empty if that was the consumer as a whole.
	Keys []Key
}

func (e *FencedError) Error() string {
	if len(e.Keys) == 0 {
		return fmt.Sprintf("resume: fenced: another instance named %q has started", e.Consumer)
	}
	return fmt.Sprintf("resume: fenced: another instance named %q has taken over topic %q partition %d",
		e.Consumer, e.Keys[0].Topic, e.Keys[0].Partition)
}
