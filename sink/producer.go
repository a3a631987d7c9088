package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
)

// A producer is the client of one sink, or of all the sinks in a transaction.
type producer struct {
	host    *host.Host
	name    string
	conn    kafka.Conn
	targets []*target
	client  atomic.Pointer[kafka.Client]
	clients int // made so far
	linger  time.Duration

	batches atomic.Int64 // confirmed
	mu      sync.Mutex
	seen    int64
	since   time.Time
}

// prepare chooses the connection: the given options, or else the source's.
func (p *producer) prepare(h *host.Host, name string, own []kgo.Opt) error {
	p.host, p.name, p.conn = h, name, host.Shared[kafka.Shared](h).Conn.ForProducer()
	h.OnReport(p.report)
	if own != nil {
		p.conn.Opts = own
	} else if len(p.conn.Opts) == 0 {
		return errors.New("there is no Kafka source to take the connection from; add sink.Conn")
	}
	_, err := p.conn.Check()
	return err
}

// open describes the targets, and makes the client with the given constructor.
func (p *producer) open(ctx context.Context, construct func(...kgo.Opt) (*kgo.Client, error), fixed ...kgo.Opt) error {
	limits := map[string]int32{}
	name := p.name
	if p.clients++; p.clients > 1 {
		name = fmt.Sprint(name, "-", p.clients) // each client's hooks have a name of their own
	} else if err := p.conn.Probe(ctx, func(client *kgo.Client) error { return p.describe(ctx, client) }); err != nil {
		return err
	}
	for _, t := range p.targets {
		limits[t.topic] = t.batchLimit()
	}
	defaults := []kgo.Opt{
		kgo.ProducerLinger(p.linger), // at 0, records still gather while a request is under way
		// The probe has shown that TLS and SASL are right. This client has yet to see that, and would blame them for a cut.
		kgo.AlwaysRetryEOF(),
		// The bounds for sources that keep no budget.
		kgo.MaxBufferedRecords(int(p.host.Budget.Records)),
		kgo.MaxBufferedBytes(int(max(p.host.Budget.Bytes, maxRecordBytes))),
	}
	batchLimit := kgo.ProducerBatchMaxBytesFn(func(topic string) int32 { return cmp.Or(limits[topic], defaultMaxBytes) })
	client, err := kafka.NewClient(construct, p.conn.Options(name, defaults, append(fixed, batchLimit, kgo.WithHooks(p))...))
	if err == nil {
		p.client.Store(client)
	}
	return err
}

func (p *producer) describe(ctx context.Context, client *kgo.Client) error {
	for _, t := range p.targets {
		if err := t.describe(ctx, client); err != nil {
			return err
		}
	}
	return nil
}

// OnProduceBatchWritten implements kgo.HookProduceBatchWritten.
func (p *producer) OnProduceBatchWritten(kgo.BrokerMetadata, string, int32, kgo.ProduceBatchMetrics) {
	p.batches.Add(1)
}

// report adds a condition while records wait and none is confirmed.
func (p *producer) report(s *health.Snapshot) {
	limit := 5 * time.Second
	if p.host.MaxAge > 0 {
		limit = min(limit, p.host.MaxAge/2) // before the wait could be taken for a stall
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	client, batches := p.client.Load(), p.batches.Load()
	if client == nil || client.BufferedProduceRecords() == 0 || batches != p.seen || p.since.IsZero() {
		p.seen, p.since = batches, time.Now()
	} else if silence := time.Since(p.since); silence > limit {
		s.Conditions = append(s.Conditions, health.Condition{Name: "broker", Detail: fmt.Sprintf(
			"%q has had nothing confirmed for %v, with %d records waiting", p.name, silence.Round(time.Millisecond), client.BufferedProduceRecords())})
	}
}
