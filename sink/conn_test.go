package sink_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func TestInvalidSinkIsRefusedBeforeAnyConnection(t *testing.T) {
	t.Parallel()
	conn := []kgo.Opt{kgo.SeedBrokers(kafkatest.ClosedPort(t))}
	input := source.Kafka(source.Config{Conn: conn, Group: "g", Topics: []string{"in"}})
	byPattern := source.Kafka(source.Config{Conn: conn, Group: "g", Pattern: "in.*"})
	for want, p := range map[string]*stream.Pipeline{
		`topic is "a b"`:       stream.To(input, sink.Records("a b")),
		"codec is nil":         stream.To(input, sink.Topic[*kgo.Record]("out", nil, nil)),
		"add sink.Conn":        stream.To(stream.FromSlice([]*kgo.Record{}), sink.Records("out")),
		"Conn is empty":        stream.To(input, sink.Records("out", sink.Conn())),
		"kgo.TransactionalID":  stream.To(input, sink.Records("out", sink.Conn(conn[0], kgo.TransactionalID("t")))),
		`reads topic "in"`:     stream.To(input, sink.Records("out"), stream.OnFailure(sink.DeadLetter("in"))),
		`reads topic "in.out"`: stream.To(byPattern, sink.Records("in.out")),
	} {
		err := p.Run(t.Context())
		require.ErrorIs(t, err, stream.ErrConfig, want)
		require.ErrorContains(t, err, want)
	}
}

func TestMissingTopicIsNamedBeforeAnythingIsRead(t *testing.T) {
	t.Parallel()
	r, missing := newRoute(t, kafkatest.New(t)), kafkatest.Name()
	r.put(numbers(1)...)
	require.ErrorContains(t, r.copy(stream.OnFailure(sink.DeadLetter(missing))), fmt.Sprintf("topic %q does not exist", missing))
	require.Empty(t, r.Read(r.to))
	r.to = missing
	require.ErrorContains(t, r.copy(), fmt.Sprintf("topic %q does not exist", missing))
}

func TestTopicThatIsDeletedStopsThePipeline(t *testing.T) {
	t.Parallel()
	r, values := newRoute(t, kafkatest.New(t)), make(chan int, 1)
	job := kafkatest.Start(t, stream.To(stream.FromChan(values), sink.Topic(r.to, codec.JSON[int](), nil, sink.Conn(r.conn...))))
	values <- 1
	kafkatest.Eventually(t, "the first is written", func() bool { return r.Ends(r.to)[0] == 1 })
	_, err := r.Admin.DeleteTopic(r.Context(), r.to)
	require.NoError(t, err)
	kafkatest.Eventually(t, "the pipeline fails", func() bool {
		select {
		case values <- 2:
		default:
		}
		return job.Check(t.Context()) != nil
	})
	require.ErrorContains(t, job.Wait(), r.to)
}

func TestConnSendsToAnotherCluster(t *testing.T) {
	t.Parallel()
	r, other := newRoute(t, kafkatest.New(t)), kafkatest.Fake(t)
	r.put(numbers(3)...)
	other.NamedTopic(r.from, 1)
	require.NoError(t, stream.To(r.input(), sink.Records(r.from, sink.Conn(other.Conn()...))).Run(r.Context()))
	require.Equal(t, contents(numbers(3)...), contents(other.Read(r.from)...))
}

// writes is a hook that notes its client's name for each record written.
type writes struct {
	client string
	*kafkatest.Journal[string]
}

func (w writes) OnProduceRecordUnbuffered(*kgo.Record, error) { w.Add(w.client) }

func TestEachClientGetsHooksOfItsOwn(t *testing.T) {
	t.Parallel()
	r := newRoute(t, kafkatest.New(t))
	r.put(numbers(1)[0], &kgo.Record{})
	var clients, written kafkatest.Journal[string]
	config := r.config()
	config.Conn = append(config.Conn, kgo.InstanceID("a"), kgo.ServerSideBalancer()) // which sinks must not inherit
	config.Hooks = func(client string) []kgo.Hook {
		clients.Add(client)
		return []kgo.Hook{writes{client, &written}}
	}
	values := source.Decode(source.Kafka(config), codec.JSON[int]())
	require.NoError(t, stream.To(values, sink.Topic(r.to, codec.JSON[int](), nil), r.deadLetters()).Run(r.Context()))
	sinks := []string{"sink:" + r.to, "dead-letter:" + r.dlq}
	require.ElementsMatch(t, sinks, written.All())
	require.ElementsMatch(t, append(sinks, "source"), clients.All())
}

func TestSinksInheritTLSAndLogin(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(*kafkatest.Secure) (string, []kgo.Opt){
		"SCRAM over TLS": (*kafkatest.Secure).User,
		"mutual TLS": func(c *kafkatest.Secure) (string, []kgo.Opt) {
			return kafkatest.CertificateUser, []kgo.Opt{kgo.SeedBrokers(c.MutualAddr), kgo.DialTLSConfig(c.Mutual)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Secured(t)
			r := newRoute(t, c.Cluster)
			r.put(numbers(1)[0], &kgo.Record{})
			var user string
			user, r.conn = connect(c)
			c.Allow(user, kmsg.ACLOperationRead, r.from, r.group, r.to)
			c.Allow(user, kmsg.ACLOperationWrite, r.dlq)
			p := stream.To(source.Decode(r.input(), codec.JSON[int]()), sink.Topic(r.to, codec.JSON[int](), nil), r.deadLetters())
			err := p.Run(r.Context())
			require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
			require.ErrorContains(t, err, r.to)
			c.Allow(user, kmsg.ACLOperationWrite, r.to)
			require.NoError(t, p.Run(r.Context()))
			require.Len(t, r.Read(r.to), 1)
			require.Equal(t, []int64{1}, slices.Compact(r.letterOffsets()))
		})
	}
}
