package source

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/stream"
)

// Kafka returns the stream of records that a consumer group, or a single named consumer, reads.
// Each partition's records come in order, and
// partitions take turns. Only committed data is read, unless Conn says otherwise.
func Kafka(config Config) stream.Stream[*kgo.Record] {
	return stream.From(stream.SourceSpec[*kgo.Record]{
		Name:   "kafka",
		Traits: stream.Traits{Finite: config.UntilEnd, Redelivers: true},
		Prepare: func(ctx context.Context) (func(context.Context) (stream.Reader[*kgo.Record], error), error) {
			c, err := newConsumer(host.From(ctx), config)
			return c.open, err
		},
	})
}

// A consumer is a Kafka source in one run.
type consumer struct {
	Config
	status
	host      *host.Host
	conn      kafka.Conn
	settings  kafka.Settings
	isolation int8
	client    *kafka.Client
	opened    chan struct{} // closed once client is set
	budget    budget
	sizer     *fetchSizer

	// Resolved at start: where a partition with no position begins, if not at the earliest, and where UntilEnd ends.
	starts, ends kafka.Offsets

	ctx        context.Context // of the background goroutines
	stop       context.CancelFunc
	background sync.WaitGroup
	lastChance context.Context // ends when Close can wait no longer
	giveUp     context.CancelFunc
	ledger     *ledger.Ledger

	// owner is held from reading positions until their commit is answered, and while partitions are dropped. Neither
	// franz-go nor the broker checks that a commit is from the partition's owner.
	owner    kafka.Lock
	gapLimit int // guarded by owner
	throttle *host.Throttle
	session  resume.Session // nil if the group keeps the positions
	// group is held while the assignment changes, so that Close does not overlap a rebalance.
	group     kafka.Lock
	shortfall error // guarded by group: why a run that has read all is not complete

	squeezed    atomic.Int32 // partitions paused for the budget
	starved     atomic.Bool  // the poll loop is waiting for budget
	committing  atomic.Bool  // a sink is at work on a commit
	lost        atomic.Int64 // offsets
	finished    atomic.Bool  // UntilEnd has read all
	storeFailed atomic.Bool

	poller

	mu         sync.Mutex
	partitions map[kafka.Partition]*partition
	fetched    map[kafka.Partition]stored // by the offset fetch of the assignment under way
	seeks      map[kafka.Partition]bool   // partitions whose client has yet to be moved
	interrupt  context.CancelFunc         // ends the poll under way
	left       []health.Partition         // the state at the end
}

func (c *consumer) defaults() []kgo.Opt {
	return []kgo.Opt{
		// A partition that is resumed waits for the fetch under way.
		kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.FetchMaxPartitionBytes(4 << 20),
		kgo.RebalanceTimeout(max(time.Minute, 2*c.host.Drain)),
	}
}

func newConsumer(h *host.Host, config Config) (_ *consumer, err error) {
	c := &consumer{
		Config: config, host: h, conn: kafka.Conn{Opts: config.Conn, Hooks: config.Hooks},
		opened: make(chan struct{}), owner: kafka.NewLock(), group: kafka.NewLock(), throttle: host.NewThrottle(h), gapLimit: maxMetadata,
		partitions: map[kafka.Partition]*partition{}, seeks: map[kafka.Partition]bool{},
	}
	c.budget.limit, c.budget.freed = h.Budget, make(chan struct{}, 1)
	if err := config.check(); err != nil {
		return nil, err
	}
	if c.Pattern != "" {
		c.Pattern = "^(?:" + c.Pattern + ")$"
	}
	if c.settings, err = c.conn.Check(c.defaults()...); err != nil {
		return nil, err
	}
	c.isolation = kafka.Setting[int8](c.settings, "FetchIsolationLevel")
	c.sizer = newFetchSizer(h.Budget.Bytes, c.settings)
	host.Shared[kafka.Shared](h).Add(c.conn, c.reads, c.Pattern != "")
	c.offerLedger()
	h.Scopes = append(h.Scopes, host.Scope{Name: "kafka", Check: c.checkStore})
	h.OnReport(c.report)
	h.OnPressure(c.pressure)
	return c, nil
}

func (c *consumer) reads(topic string) bool {
	if c.Pattern == "" {
		return slices.Contains(c.Topics, topic)
	}
	return regexp.MustCompile(c.Pattern).MatchString(topic)
}

func (c *consumer) open(ctx context.Context) (_ stream.Reader[*kgo.Record], err error) {
	if err := c.conn.Probe(ctx, func(client *kgo.Client) error { return c.survey(ctx, client) }); err != nil {
		return nil, err
	}
	if !c.Control.attach(c) {
		return nil, errors.New("its Control is in use by another source; give each its own")
	}
	if err := c.openStore(ctx); err != nil {
		c.Control.detach()
		return nil, err
	}
	opts, stalls := c.sizer.options(), new(stallWatch)
	if c.Group != "" {
		opts = append(opts, c.groupOptions()...)
	}
	opts = append(opts,
		kgo.KeepControlRecords(), // so that the commit passes a transaction's marker
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()),
		kgo.WithHooks(&c.dials, stalls),
	)
	if c.claimed() {
		c.CommitInterval = cmp.Or(c.CommitInterval, ledger.Interval)
	}
	c.CommitInterval = cmp.Or(c.CommitInterval, 5*time.Second)
	c.lastChance, c.giveUp = context.WithCancel(context.WithoutCancel(ctx))
	c.ctx, c.stop = context.WithCancel(c.lastChance)
	if c.client, err = kafka.NewClient(kgo.NewClient, c.conn.Options("source", c.defaults(), opts...)); err != nil {
		c.giveUp()
		c.Control.detach()
		return nil, errors.Join(err, c.closeStore(ctx))
	}
	close(c.opened)
	if c.Group == "" {
		c.background.Go(c.assignLoop)
	}
	c.background.Go(c.commitLoop)
	c.background.Go(func() { stalls.run(c) })
	c.background.Go(func() {
		c.monitor(c.ctx, c.host, func() error { c.tendGroup(); return c.refreshEnds() }, c.missingTopic)
	})
	return c, nil
}

// survey checks that the topics exist, and resolves the offsets that count from the start of the run.
func (c *consumer) survey(ctx context.Context, client *kgo.Client) error {
	partitions, err := c.discover(ctx, client)
	if err != nil {
		return err
	}
	if len(partitions) == 0 {
		c.host.Log.Warn("no topic matches the pattern yet", "pattern", c.Pattern)
	} else if c.Group != "" {
		c.setCondition(health.Condition{Name: "group", Detail: "joining " + c.Group, Starting: true})
	} else {
		c.setCondition(health.Condition{Name: "positions", Detail: "loading", Starting: true})
	}
	if !c.UntilEnd && c.Start == Earliest() {
		return nil
	}
	if c.ends, err = kafka.ListAll(ctx, client, kafka.ReadableEnd(c.isolation), partitions); err != nil {
		return err
	}
	if c.Start.latest {
		c.starts = c.ends
	} else if c.Start.at != nil {
		c.starts, err = kafka.ListAll(ctx, client, kafka.FirstAt(c.Start.at.UnixMilli(), c.isolation), partitions)
		for id, offset := range c.starts {
			if offset < 0 {
				c.starts[id] = c.ends[id]
			}
		}
	}
	return err
}

// Close commits, and only then leaves the group: once the client is closing, its heartbeats have stopped.
func (c *consumer) Close(ctx context.Context) error {
	defer c.giveUp()
	defer context.AfterFunc(ctx, c.giveUp)()
	c.stop()
	c.background.Wait()
	c.group.Lock()
	all := c.owned()
	err := c.handOver(ctx, all)
	left := c.describe()
	c.mu.Lock()
	c.left = left
	c.mu.Unlock()
	c.drop(all, errRevoked)
	if c.rolling() && c.host.CutOff == "" {
		c.noteUnfinished(all)
	}
	if err == nil && c.host.Complete() {
		err = c.shortfall
	}
	c.group.Unlock()
	c.Control.detach()
	c.client.Shut(ctx)
	if closeErr := c.closeStore(ctx); closeErr != nil {
		return errors.Join(err, closeErr)
	}
	return err
}
