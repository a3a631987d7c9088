// Package kafka holds what Weir's Kafka sources and sinks share: how they connect, the requests that both make, and the
// link from a handle to its record.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// CheckTopic refuses a name that no topic can have.
func CheckTopic(name string) error {
	if !topicName.MatchString(name) {
		return fmt.Errorf("the topic is %q; a name is 1 to 249 letters, digits, dots, dashes or underscores", name)
	}
	return nil
}

// maxBatchBytes is the default limit on one decompressed batch. Brokers take 1 MiB, compressed, by default.
const maxBatchBytes = 256 << 20

// A Conn is how to reach a cluster.
type Conn struct {
	Opts []kgo.Opt
	// Hooks, if set, makes the hooks of one client.
	Hooks func(client string) []kgo.Hook
}

// Shared is what a run's Kafka sources leave for its sinks.
type Shared struct {
	// Conn is the first source's.
	Conn    Conn
	sources []subscription
}

type subscription struct {
	reads     func(topic string) bool
	byPattern bool
}

// Add registers a source.
func (s *Shared) Add(conn Conn, reads func(topic string) bool, byPattern bool) {
	if len(s.sources) == 0 {
		s.Conn = conn
	}
	s.sources = append(s.sources, subscription{reads, byPattern})
}

// Reads reports whether any source reads the topic, and whether by a pattern.
func (s *Shared) Reads(topic string) (reads, byPattern bool) {
	for _, source := range s.sources {
		if source.reads(topic) {
			return true, source.byPattern
		}
	}
	return false, false
}

// owned lists the options that would undo a guarantee, with what to use in their place.
var owned = []struct {
	name, fix string
}{
	{"ConsumerGroup", "set Group"},
	{"ShareGroup", "set Group"},
	{"ConsumeTopics", "set Topics"},
	{"ConsumePartitions", "set Topics"},
	{"ConsumeRegex", "set Pattern"},
	{"ConsumeStartOffset", "set Start"},
	{"ConsumeResetOffset", "set Start and ContinueAfterLostData"},
	{"AutoCommitInterval", "set CommitInterval"},
	{"AdjustFetchOffsetsFn", "use Control.Seek in OnAssigned"},
	{"OnOffsetsFetched", "set OnAssigned"},
	{"WithHooks", "set Hooks, since each client needs hooks of its own"},
	{"WithPools", "leave it out, since records outlive their poll"},
	{"TransactionalID", "use sink.ExactlyOnce"},
	{"TransactionTimeout", "use sink.ExactlyOnce"},
	{"DisableIdempotentWrite", "leave it out, since retries would double and reorder records"},
	{"RequiredAcks", "leave it out, since an ack must mean that all in-sync replicas have the record"},
	{"ManualFlushing", "leave it out"},
	{"DefaultProduceTopicAlways", "name the topic in the sink"},
}

// An OwnedError refuses one of those options.
type OwnedError struct{ Option, Fix string }

func (e *OwnedError) Error() string {
	return fmt.Sprintf("the Conn has kgo.%s, which Weir owns; %s", e.Option, e.Fix)
}

// Settings are the values that a Conn's options come to.
type Settings struct{ client *kgo.Client }

// Setting returns the value of the named option.
func Setting[T any](s Settings, name string) T {
	v, _ := s.client.OptValue(name).(T)
	return v
}

// Check refuses options that are invalid or that Weir owns. It does no I/O.
func (c Conn) Check(defaults ...kgo.Opt) (Settings, error) {
	if len(c.Opts) == 0 || slices.ContainsFunc(c.Opts, func(opt kgo.Opt) bool { return opt == nil }) {
		return Settings{}, errors.New("the Conn is empty or has a nil option; give at least kgo.SeedBrokers")
	}
	base, _ := settle(Conn{}.options(defaults))
	given, err := settle(c.options(defaults))
	if err != nil {
		return Settings{}, fmt.Errorf("the Conn is invalid (it may not set commits or group callbacks): %w", err)
	}
	for _, opt := range owned {
		if differs(base.client.OptValue(opt.name), given.client.OptValue(opt.name)) {
			return Settings{}, &OwnedError{opt.name, opt.fix}
		}
	}
	return given, nil
}

// settle makes a client that is closed from the start, as that is the only way to read options.
func settle(opts []kgo.Opt) (Settings, error) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	client, err := kgo.NewClient(append(opts, kgo.WithContext(ctx))...)
	if err == nil {
		client.Close()
	}
	return Settings{client}, err
}

func differs(a, b any) bool {
	if v := reflect.ValueOf(b); v.Kind() == reflect.Func {
		return !v.IsNil()
	}
	return !reflect.DeepEqual(a, b)
}

func (c Conn) options(defaults []kgo.Opt) []kgo.Opt {
	return slices.Concat([]kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.MaxDecompressBatchBytes(maxBatchBytes),
		// Much waits for the next metadata refresh: a new leader, a new partition, a produce behind a transaction's markers.
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.MetadataMaxAge(30 * time.Second),
	}, defaults, c.Opts)
}

// ForProducer returns the Conn without the options that are a consumer's alone.
func (c Conn) ForProducer() Conn {
	c.Opts = slices.DeleteFunc(slices.Clone(c.Opts), func(opt kgo.Opt) bool {
		_, group := opt.(kgo.GroupOpt)
		_, consumer := opt.(kgo.ConsumerOpt)
		return group || consumer
	})
	return c
}

// A Client is a franz-go client that can be closed within a deadline.
type Client struct {
	*kgo.Client
	cancel context.CancelFunc
	closed sync.Once
}

// Options returns all that a client is made of: the defaults, which the user's options override, and the fixed ones,
// which override those. The name is for the user's hooks; a client with none gets no hooks.
func (c Conn) Options(name string, defaults []kgo.Opt, fixed ...kgo.Opt) []kgo.Opt {
	opts := append(c.options(defaults), fixed...)
	if c.Hooks != nil && name != "" {
		opts = append(opts, kgo.WithHooks(c.Hooks(name)...))
	}
	return opts
}

// NewClient makes a client with the given constructor, which is kgo.NewClient or wraps it.
func NewClient(construct func(...kgo.Opt) (*kgo.Client, error), opts []kgo.Opt) (*Client, error) {
	// Never the run's context: once that is cancelled, the last commit would fail.
	ctx, cancel := context.WithCancel(context.Background())
	client, err := construct(append(opts, kgo.WithContext(ctx))...)
	if err != nil {
		cancel()
		return nil, err
	}
	return &Client{Client: client, cancel: cancel}, nil
}

// Shut closes the client, and stops waiting for brokers once ctx has ended.
func (c *Client) Shut(ctx context.Context) {
	defer c.cancel()
	defer context.AfterFunc(ctx, c.cancel)()
	c.closed.Do(c.CloseAllowingRebalance)
}
