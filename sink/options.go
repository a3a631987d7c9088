package sink

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// An Option sets up a Kafka sink.
type Option struct {
	apply func(*config)
}

type config struct {
	topic      string
	conn       []kgo.Opt
	keepHeader func(key string) bool
	timeout    *time.Duration
}

func newConfig(topic string, opts []Option) config {
	c := config{topic: topic}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&c)
		}
	}
	return c
}

// Conn gives the sink franz-go options of its own, in place of the source's. A pipeline with no Kafka source needs it.
// In a transaction, give it to [ExactlyOnce] or [AllOrNothing], whose sinks share one producer.
func Conn(opts ...kgo.Opt) Option {
	return Option{func(c *config) { c.conn = append([]kgo.Opt{}, opts...) }}
}

// KeepHeaders passes on only the headers whose keys keep accepts. By default all are, repeated ones included.
func KeepHeaders(keep func(key string) bool) Option {
	return Option{func(c *config) { c.keepHeader = keep }}
}

// Timeout, for [ExactlyOnce] and [AllOrNothing], is how long a transaction may stay open before the broker aborts it.
// That is also how long a worker that is killed in one blocks every read_committed reader, unless a successor with its
// id starts sooner. The broker's transaction.max.timeout.ms, 15 minutes by default, is the most.
func Timeout(d time.Duration) Option {
	return Option{func(c *config) { c.timeout = &d }}
}

func (c config) headers(all []kgo.RecordHeader) (kept []kgo.RecordHeader) {
	if c.keepHeader == nil {
		return all[:len(all):len(all)]
	}
	for _, h := range all {
		if c.keepHeader(h.Key) {
			kept = append(kept, h)
		}
	}
	return kept
}
