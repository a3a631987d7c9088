// Package kafkatest gives tests a cluster: kfake in process or, if WEIR_KAFKA lists brokers, a real one. kafka.sh in
// this folder starts one.
package kafkatest

import (
	"context"
	"crypto/rand"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Patience is how long a test waits for something that must happen. It measures nothing, so it is generous.
const Patience = 60 * time.Second

// A Cluster is a set of brokers that one test uses. Its methods fail the test on any error.
type Cluster struct {
	Addrs []string
	// Fake is nil for a real cluster.
	Fake  *kfake.Cluster
	Admin *kadm.Client
	// Client writes each record to the partition that it names.
	Client *kgo.Client
	// RelayPath, if set, is the program that Relay starts.
	RelayPath string

	t    testing.TB
	dial []kgo.Opt
}

// New returns the real cluster if there is one, and else a fake.
func New(t testing.TB) *Cluster {
	if os.Getenv("WEIR_KAFKA") == "" {
		return Fake(t)
	}
	return Real(t)
}

// Real returns the real cluster, or skips the test.
func Real(t testing.TB) *Cluster {
	addrs := os.Getenv("WEIR_KAFKA")
	if addrs == "" {
		t.Skip(`needs Apache Kafka: eval "$(internal/kafkatest/kafka.sh start)"`)
	}
	return At(t, strings.Split(addrs, ",")...)
}

// Fake returns a kfake cluster, for tests that inject faults.
func Fake(t testing.TB, opts ...kfake.Opt) *Cluster { return newFake(t, nil, opts) }

// Virtual is like Fake with three brokers on a network in memory, for a synctest bubble.
func Virtual(t testing.TB, network *kfake.VirtualNetwork, opts ...kfake.Opt) *Cluster {
	opts = append([]kfake.Opt{kfake.ListenFn(network.Listen), kfake.Ports(1, 2, 3)}, opts...)
	c := newFake(t, []kgo.Opt{kgo.Dialer(network.DialContext)}, opts)
	// Where a response's limit cuts a partition short, kfake leaves out its aborted transactions, whose records then pass
	// for committed. The limit for each partition does no such harm.
	c.Fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		req.(*kmsg.FetchRequest).MaxBytes = math.MaxInt32
		return nil, nil, false
	})
	return c
}

func newFake(t testing.TB, dial []kgo.Opt, opts []kfake.Opt) *Cluster {
	fake, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.NumBrokers(1),
		kfake.GroupMinSessionTimeout(time.Second),
		kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "100", "group.share.heartbeat.interval.ms": "100"}),
	}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	return (&Cluster{Addrs: fake.ListenAddrs(), Fake: fake, t: t, dial: dial}).connect()
}

// At returns the cluster at the addresses.
func At(t testing.TB, addrs ...string) *Cluster { return (&Cluster{Addrs: addrs, t: t}).connect() }

func (c *Cluster) connect() *Cluster {
	c.Client = c.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	c.Admin = kadm.NewClient(c.Client)
	return c
}

// Conn returns the options to reach the cluster, with a quick heartbeat so that rebalances are too.
func (c *Cluster) Conn(extra ...kgo.Opt) []kgo.Opt {
	return slices.Concat([]kgo.Opt{kgo.SeedBrokers(c.Addrs...), kgo.HeartbeatInterval(100 * time.Millisecond)}, c.dial, extra)
}

// NewClient returns a plain client that is closed with the test.
func (c *Cluster) NewClient(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(c.Conn(kgo.MetadataMinAge(20*time.Millisecond), kgo.UnknownTopicRetries(100)), opts...)...)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// Context returns a context that ends after Patience, or with the test.
func (c *Cluster) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	c.t.Cleanup(cancel)
	return ctx
}

// Name returns a name that no other test has, for a group, a topic or a transactional id.
func Name() string { return "weir-" + strings.ToLower(rand.Text()[:12]) }

// Topic makes a topic, with settings of the form "key=value", and returns its name.
func (c *Cluster) Topic(partitions int32, settings ...string) string {
	return c.NamedTopic(Name(), partitions, settings...)
}

// NamedTopic is like Topic with a name of the caller's.
func (c *Cluster) NamedTopic(name string, partitions int32, settings ...string) string {
	config := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		config[key] = &value
	}
	_, err := c.Admin.CreateTopic(c.Context(), partitions, -1, config, name)
	require.NoError(c.t, err)
	c.t.Cleanup(func() {
		if c.Fake == nil {
			_, _ = c.Admin.DeleteTopics(c.Context(), name) // to keep the broker small; the test may have done it
		}
	})
	Eventually(c.t, "the topic has leaders", func() bool {
		ends, err := c.Admin.ListEndOffsets(c.Context(), name)
		return err == nil && ends.Error() == nil && len(ends[name]) == int(partitions)
	})
	return name
}

// Eventually waits until the condition holds, which it asks on the test's own goroutine.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

// Protocols runs a parallel subtest for each group protocol, with the option that selects it.
func Protocols(t *testing.T, test func(t *testing.T, protocol kgo.Opt)) {
	for name, opt := range map[string]kgo.Opt{"classic": kgo.Balancers(kgo.CooperativeStickyBalancer()), "consumer": kgo.ServerSideBalancer()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, opt)
		})
	}
}
