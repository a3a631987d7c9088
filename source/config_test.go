package source_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func runOnce(config source.Config) error {
	ctx, cancel := context.WithTimeout(context.Background(), kafkatest.Patience)
	defer cancel()
	return stream.To(source.Kafka(config), stream.Discard[*kgo.Record]()).Run(ctx)
}

func TestInvalidSettingIsRefusedBeforeAnyConnection(t *testing.T) {
	t.Parallel()
	seed := kgo.SeedBrokers(kafkatest.ClosedPort(t))
	for want, change := range map[string]func(*source.Config){
		"Group is empty":        func(c *source.Config) { c.Group = "" },
		"Topics are []":         func(c *source.Config) { c.Topics = nil },
		`Pattern is "b"`:        func(c *source.Config) { c.Pattern = "b" },
		`Pattern is "("`:        func(c *source.Config) { c.Topics, c.Pattern = nil, "(" },
		`topic is "a b"`:        func(c *source.Config) { c.Topics = []string{"a b"} },
		`topic is ""`:           func(c *source.Config) { c.Topics = []string{""} },
		"CommitInterval is -1s": func(c *source.Config) { c.CommitInterval = -time.Second },
		"ManualCommit":          func(c *source.Config) { c.ManualCommit = true },
		"Conn is empty":         func(c *source.Config) { c.Conn = nil },
		"nil option":            func(c *source.Config) { c.Conn = append(c.Conn, nil) },
		"session timeout":       func(c *source.Config) { c.Conn = append(c.Conn, kgo.SessionTimeout(time.Millisecond)) },
		"unable to parse port":  func(c *source.Config) { c.Conn = []kgo.Opt{kgo.SeedBrokers("127.0.0.1:x")} },
	} {
		config := source.Config{Conn: []kgo.Opt{seed, noDialing}, Group: "g", Topics: []string{"a"}}
		change(&config)
		err := runOnce(config)
		require.ErrorIs(t, err, stream.ErrConfig, want)
		require.ErrorContains(t, err, want)
	}
}

var noDialing = kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("dialled") })

func TestOptionThatWeirOwnsIsRefused(t *testing.T) {
	t.Parallel()
	callback := func(context.Context, *kgo.Client, map[string][]int32) {}
	for _, test := range []struct {
		want string
		opt  kgo.Opt
	}{
		{"ConsumerGroup", kgo.ConsumerGroup("g")},
		{"ShareGroup", kgo.ShareGroup("g")},
		{"ConsumeTopics", kgo.ConsumeTopics("a")},
		{"ConsumePartitions", kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"a": {0: kgo.NewOffset()}})},
		{"ConsumeRegex", kgo.ConsumeRegex()},
		{"ConsumeStartOffset", kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd())},
		{"set Start", kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd())},
		{"AdjustFetchOffsetsFn", kgo.AdjustFetchOffsetsFn(func(_ context.Context, o map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return o, nil
		})},
		{"OnOffsetsFetched", kgo.OnOffsetsFetched(func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error { return nil })},
		{"WithHooks", kgo.WithHooks(new(connections))},
		{"TransactionalID", kgo.TransactionalID("t")},
		{"TransactionTimeout", kgo.TransactionTimeout(time.Second)},
		{"DisableIdempotentWrite", kgo.DisableIdempotentWrite()},
		{"acks", kgo.RequiredAcks(kgo.LeaderAck())},
		{"ManualFlushing", kgo.ManualFlushing()},
		{"commit", kgo.DisableAutoCommit()},
		{"commit", kgo.AutoCommitMarks()},
		{"commit", kgo.GreedyAutoCommit()},
		{"CommitInterval", kgo.AutoCommitInterval(time.Second)},
		{"callbacks", kgo.OnPartitionsAssigned(callback)},
		{"callbacks", kgo.OnPartitionsRevoked(callback)},
		{"callbacks", kgo.OnPartitionsLost(callback)},
	} {
		err := runOnce(source.Config{Conn: []kgo.Opt{kgo.SeedBrokers(kafkatest.ClosedPort(t)), noDialing, test.opt}, Group: "g", Topics: []string{"a"}})
		require.ErrorIs(t, err, stream.ErrConfig, test.want)
		require.ErrorContains(t, err, test.want)
	}
}

// connections is a hook.
type connections struct{ atomic.Int32 }

func (c *connections) OnBrokerConnect(kgo.BrokerMetadata, time.Duration, net.Conn, error) { c.Add(1) }

func TestClosedPortIsNamed(t *testing.T) {
	t.Parallel()
	addr := kafkatest.ClosedPort(t)
	err := runOnce(source.Config{Conn: []kgo.Opt{kgo.SeedBrokers(addr)}, Group: "g", Topics: []string{"a"}})
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.ErrorContains(t, err, addr)
}

func TestMissingTopicIsNamed(t *testing.T) {
	t.Parallel()
	s, missing := newScene(t, 1, 1), kafkatest.Name()
	s.Topics = append(s.Topics, missing)
	require.ErrorContains(t, runOnce(s.Config), fmt.Sprintf("topic %q does not exist", missing))
	require.Empty(t, s.committed())
}

func TestSessionTimeoutThatTheBrokerRefusesIsNamed(t *testing.T) {
	t.Parallel()
	require.ErrorIs(t, runOnce(newScene(t, 1, 1, kgo.SessionTimeout(500*time.Millisecond)).Config), kerr.InvalidSessionTimeout)
}

func TestRefusalByTheBrokerIsNamed(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := fakeScene(t, 1, 1, protocol)
		fault := s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup, kmsg.ConsumerGroupHeartbeat}, Err: kerr.GroupAuthorizationFailed, Count: -1})
		err := runOnce(s.Config)
		require.ErrorIs(t, err, kerr.GroupAuthorizationFailed)
		require.ErrorContains(t, err, s.Group)
		fault.Remove()
		s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: s.topic, Err: kerr.TopicAuthorizationFailed, Count: -1})
		err = runOnce(s.Config)
		require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
		require.ErrorContains(t, err, s.topic)
	})
}

func TestForbiddenTopicOrGroupIsNamed(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		c := kafkatest.Secured(t)
		s := sceneOn(t, c.Cluster, c.Filled(1, 3))
		user, conn := c.User()
		s.Config.Conn = append(conn, protocol)
		refused := func(want error, name string) {
			err := runOnce(s.Config)
			require.ErrorIs(t, err, want)
			require.ErrorContains(t, err, name)
		}
		refused(kerr.TopicAuthorizationFailed, s.topic)
		c.Allow(user, kmsg.ACLOperationDescribe, s.topic)
		refused(kerr.GroupAuthorizationFailed, s.Group)
		c.Allow(user, kmsg.ACLOperationRead, s.Group)
		refused(kerr.TopicAuthorizationFailed, s.topic)
		c.Allow(user, kmsg.ACLOperationRead, s.topic)
		require.Len(t, s.rest(), 3)
	})
}

func TestFailedHandshakeIsNamed(t *testing.T) {
	t.Parallel()
	c := kafkatest.Secured(t)
	user, _ := c.User()
	for want, conn := range map[string][]kgo.Opt{
		"SASL_AUTHENTICATION_FAILED": c.Login(user, "not-the-password"),
		"TLS":                        {kgo.SeedBrokers(c.SASLAddr)},
		"SASL":                       {kgo.SeedBrokers(c.SASLAddr), kgo.DialTLSConfig(c.Trust)},
		"unknown authority":          {kgo.SeedBrokers(c.MutualAddr), kgo.DialTLS()},
		"certificate":                {kgo.SeedBrokers(c.MutualAddr), kgo.DialTLSConfig(c.Trust)},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			err := runOnce(source.Config{Conn: conn, Group: "g", Topics: []string{"a"}})
			require.ErrorContains(t, err, want)
			require.NotContains(t, err.Error(), "not-the-password")
		})
	}
}
