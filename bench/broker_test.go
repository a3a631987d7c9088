package bench

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
)

const brokerRole = "WEIR_BENCH_BROKER"

func TestMain(m *testing.M) {
	if os.Getenv(brokerRole) == "" {
		slog.SetLogLoggerLevel(slog.LevelWarn)
		os.Exit(m.Run())
	}
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.BrokerConfigs(map[string]string{"group.share.heartbeat.interval.ms": "100"}))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(fake.ListenAddrs()[0])
	_, _ = io.Copy(io.Discard, os.Stdin) // until the parent has gone
}

// cluster returns a broker in another process, so that its CPU is not counted.
func cluster(b *testing.B) *kafkatest.Cluster {
	if os.Getenv("WEIR_KAFKA") != "" {
		return kafkatest.Real(b)
	}
	child := exec.Command(os.Args[0])
	child.Env = append(os.Environ(), brokerRole+"=1")
	in, err := child.StdinPipe()
	require.NoError(b, err)
	out, err := child.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, child.Start())
	b.Cleanup(func() {
		require.NoError(b, in.Close())
		require.NoError(b, child.Wait())
	})
	addr, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(b, err)
	return kafkatest.At(b, strings.TrimSpace(addr))
}

// A shape describes the records of an input.
type shape struct {
	records, size int
	partitions    int32
	key           func(*rand.Rand) int
	headers       int
	compression   kgo.CompressionCodec
}

// usual is 8 partitions of 100-byte values with 10,000 keys, in uncompressed batches of 16 KiB.
func usual(records int) shape {
	return shape{records: scaled(records), size: 100, partitions: 8, key: func(r *rand.Rand) int { return r.IntN(10_000) }}
}

// An input is a topic that has been filled.
type input struct {
	*kafkatest.Cluster
	shape
	b       *testing.B
	topic   string
	hottest int // the records of the most frequent key
}

func fill(b *testing.B, c *kafkatest.Cluster, s shape) input {
	in := input{Cluster: c, shape: s, b: b, topic: c.Topic(s.partitions, "max.message.bytes=2097152")}
	client := c.NewClient(kgo.ProducerBatchCompression(s.compression), kgo.ProducerBatchMaxBytes(int32(max(16<<10, s.size+1024))),
		kgo.MaxBufferedBytes(64<<20))
	defer client.Close()
	random, counts := rand.New(rand.NewPCG(1, 2)), map[int]int{}
	text := make([]byte, s.size+1<<16)
	for i := range text {
		text[i] = "abcdefghijklmnop"[random.IntN(16)]
	}
	var failed atomic.Int64
	for range s.records {
		key := s.key(random)
		counts[key]++
		in.hottest = max(in.hottest, counts[key])
		r := &kgo.Record{Topic: in.topic, Key: fmt.Appendf(nil, "key-%d", key), Value: text[random.IntN(1<<16):][:s.size]}
		for i := range s.headers {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: "header", Value: text[i : i+16]})
		}
		client.Produce(context.Background(), r, counting(&failed))
	}
	require.NoError(b, client.Flush(context.Background()))
	require.Zero(b, failed.Load())
	return in
}

// counting returns a promise that counts failures.
func counting(failed *atomic.Int64) func(*kgo.Record, error) {
	return func(_ *kgo.Record, err error) {
		if err != nil {
			failed.Add(1)
		}
	}
}

// firstFetch starts the meter when a client first asks for records. At the first record would be too late: franz-go
// has by then decoded a fetch of up to 50 MiB.
type firstFetch struct{}

func (firstFetch) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if m := running.Load(); m != nil && key == kmsg.Fetch.Int16() {
		m.start()
	}
}

func hooks(string) []kgo.Hook { return []kgo.Hook{firstFetch{}} }

// seeds are all that any contender is told of the broker.
func (in input) seeds(extra ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{kgo.SeedBrokers(in.Addrs...)}, extra...)
}

// checked returns a contender that runs with a new group, and must leave it committed at the end of the input.
func (in input) checked(name string, run func(m *meter, group string)) contender {
	return contender{name, func(m *meter) {
		group := kafkatest.Name()
		run(m, group)
		in.AwaitNoLag(group, in.topic)
	}}
}

// writing returns a checked contender that must also write one record for each, to a new topic.
func (in input) writing(name string, run func(m *meter, group, to string)) contender {
	return in.checked(name, func(m *meter, group string) {
		to := in.Topic(in.partitions, "max.message.bytes=2097152")
		run(m, group, to)
		var offsets int64
		for _, end := range in.Ends(to) {
			offsets += end
		}
		require.GreaterOrEqual(in.b, offsets, int64(in.records), "transactions add markers")
		_, err := in.Admin.DeleteTopic(in.Context(), to)
		require.NoError(in.b, err)
	})
}
