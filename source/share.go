package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/stream"
)

// Share returns the stream of records that a share group hands to this process, in no particular order. It needs
// Kafka 4.2 or later, and a pipeline with a failure policy.
//
// A record is accepted when the pipeline has finished with it, and its lock is renewed until then. One that fails is
// released for another delivery or, if its error is permanent or that delivery was its last, goes to the policy and is
// then rejected. [Record] finds the record, and so its DeliveryCount, from any stage; never call its Ack. A stop
// finishes every record that was taken, within the drain limit, and releases the rest.
func Share(config ShareConfig) stream.Stream[*kgo.Record] {
	return stream.From(stream.SourceSpec[*kgo.Record]{
		Name:          "share",
		Traits:        stream.Traits{Redelivers: true},
		FinishOnDrain: true,
		Prepare: func(ctx context.Context) (func(context.Context) (stream.Reader[*kgo.Record], error), error) {
			q, err := newQueue(host.From(ctx), config)
			return q.open, err
		},
	})
}

// A queue is a Share source in one run. franz-go accepts whatever is unsettled at a client's next poll, so a client
// polls only when all that it took is settled, and concurrency comes from having several: the members.
type queue struct {
	ShareConfig
	status
	host     *host.Host
	conn     kafka.Conn
	settings kafka.Settings
	terms    terms
	admin    *kafka.Client // for questions; it is no member

	lastChance context.Context // ends when Close can wait no longer
	giveUp     context.CancelFunc
	stop       context.CancelFunc // ends the monitor
	background sync.WaitGroup
	taking     sync.WaitGroup  // the members that may yet add to line
	stopping   <-chan struct{} // closed once nothing more is to be taken
	taken      chan struct{}   // closed once no member is fetching any more
	lined      chan struct{}   // line has grown

	joined   atomic.Bool  // some member has been in the group
	emitting atomic.Bool  // Read is handing records to the pipeline
	held     atomic.Int64 // records that the brokers have yet to be told about
	left     atomic.Int64 // records released unfinished by the stop
	refusals atomic.Int64

	mu         sync.Mutex
	members    []*member // by number; nil where one has gone
	line       []*haul   // not yet emitted
	sample     sample
	emitBegan  time.Time
	partitions map[kafka.Partition]health.Partition
	groupSize  int
	unsent     error // why acknowledgements were lost during the stop
}

func (q *queue) defaults() []kgo.Opt {
	return []kgo.Opt{
		// A member asks one broker at a time, and sends no acknowledgement to it meanwhile.
		kgo.FetchMaxWait(200 * time.Millisecond),
		kgo.FetchMaxBytes(int32(min(max(q.host.Budget.Bytes/maxClients, 1<<20), 16<<20))),
	}
}

func newQueue(h *host.Host, config ShareConfig) (_ *queue, err error) {
	q := &queue{ShareConfig: config, host: h, conn: kafka.Conn{Opts: config.Conn, Hooks: config.Hooks}}
	q.lined, q.taken, q.partitions = make(chan struct{}, 1), make(chan struct{}), map[kafka.Partition]health.Partition{}
	if err := config.check(h.Budget); err != nil {
		return nil, err
	}
	if q.Recover == nil {
		q.Recover = ReleasePassing
	}
	if q.settings, err = q.conn.Check(q.defaults()...); err != nil {
		return nil, forShare(err)
	}
	host.Shared[kafka.Shared](h).Add(q.conn, func(topic string) bool { return slices.Contains(q.Topics, topic) }, false)
	ledger.Of(h).Offer(q.Group, nil, nil, errNoOffsets)
	h.Requeue, h.Overdue = requeue, markOverdue
	h.OnReport(q.report)
	h.OnPressure(q.pressure)
	return q, nil
}

func (q *queue) open(ctx context.Context) (_ stream.Reader[*kgo.Record], err error) {
	if err := q.conn.Probe(ctx, func(client *kgo.Client) error { return q.survey(ctx, client) }); err != nil {
		return nil, err
	}
	if q.admin, err = kafka.NewClient(kgo.NewClient, q.conn.ForProducer().Options("source", nil, kgo.WithHooks(&q.dials))); err != nil {
		return nil, err
	}
	q.setCondition(health.Condition{Name: "group", Detail: "joining " + q.Group, Starting: true})
	q.lastChance, q.giveUp = context.WithCancel(context.WithoutCancel(ctx))
	ctx, q.stop = context.WithCancel(q.lastChance)
	q.background.Go(func() {
		q.monitor(ctx, q.host, func() error { return q.refresh(ctx) }, func(doubt bool) error { return q.missingTopic(ctx, doubt) })
	})
	return q, nil
}

// Read emits what the members take. After ctx has ended it still emits all that they took, since to release a record
// is to spend one of its few deliveries.
func (q *queue) Read(ctx context.Context, out *stream.Emitter[*kgo.Record]) error {
	q.stopping = ctx.Done()
	q.background.Go(func() {
		q.steer(ctx)
		q.taking.Wait()
		close(q.taken)
	})
	for last := false; !last; {
		select {
		case <-q.lined:
		case <-q.taken:
			last = true
		case <-q.host.Epoch.Context().Done(): // the members release the rest, and Close waits for them
			return nil
		}
		for _, h := range q.beginEmit() {
			out.EmitAll(h.records, h.handles)
		}
		q.endEmit()
	}
	return nil
}

func (q *queue) enqueue(hauls []*haul) {
	q.mu.Lock()
	q.line = append(q.line, hauls...)
	q.mu.Unlock()
	signal(q.lined)
}

func (q *queue) beginEmit() (line []*haul) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.emitting.Store(true)
	line, q.line, q.emitBegan = q.line, nil, time.Now()
	return line
}

func (q *queue) endEmit() {
	q.mu.Lock()
	q.emitting.Store(false)
	q.sample.emitting += time.Since(q.emitBegan)
	q.mu.Unlock()
	q.host.Nudge()
}

// pressure makes a batch that holds much of what is in flight let go: no more can come until that is settled.
func (q *queue) pressure() int {
	if q.emitting.Load() {
		return 0
	}
	return int(q.held.Load())
}

// Close waits for the members, which release what is unfinished and leave now that the run's epoch has ended.
func (q *queue) Close(ctx context.Context) error {
	defer q.giveUp()
	defer context.AfterFunc(ctx, q.giveUp)()
	q.stop()
	q.background.Wait()
	q.admin.Shut(ctx)
	q.host.Log.Info("left the share group", "group", q.Group, "released", q.left.Load())
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.unsent != nil {
		return fmt.Errorf("the last acknowledgements failed, so finished records may be delivered again: %w", q.unsent)
	}
	return nil
}

// handle deals with an error from a poll, which every member may meet.
func (q *queue) handle(f kgo.FetchError) {
	switch {
	case errors.Is(f.Err, context.Canceled):
	case errors.Is(f.Err, kerr.GroupMaxSizeReached) && q.joined.Load():
		q.host.Log.Warn("the group is full, so a further member is waiting for room", "group", q.Group)
	default:
		if err := weigh(q.host, q.Group, f); err != nil && !q.host.Failed() {
			q.host.Fail(fmt.Errorf("source: %w", err))
		}
	}
}

// signal wakes whoever waits on a channel with room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
