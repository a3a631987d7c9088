package main

import (
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
)

// A backlog is 1 GiB of compressible records. Half is in partition 0, where every so many have the key "hung".
type backlog struct {
	compression string
	size, every int
}

const once = 1 << 30

func (b backlog) write(t *testing.T, c *kafkatest.Cluster) (topic string) {
	codecs := map[string]kgo.CompressionCodec{"snappy": kgo.SnappyCompression(), "zstd": kgo.ZstdCompression(), "gzip": kgo.GzipCompression()}
	client := c.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codecs[b.compression]),
		kgo.MaxBufferedBytes(32<<20), kgo.ProducerLinger(time.Second))
	topic, value, ctx := c.Topic(4), make([]byte, b.size), t.Context()
	for i := range 1 << 30 / b.size {
		r := &kgo.Record{Topic: topic, Key: strconv.AppendInt(nil, int64(i%1000), 10), Value: value}
		if i%2 == 1 {
			r.Partition = int32(1 + i/2%3)
		} else if i/2%b.every == 0 {
			r.Key = []byte("hung")
		}
		client.Produce(ctx, r, func(_ *kgo.Record, err error) { assert.NoError(t, err) })
	}
	require.NoError(t, client.Flush(ctx))
	return topic
}

// WEIR_MEMORY=all runs every compression and size, which takes some minutes.
func TestHungKeyAheadOfAGigabyteStaysUnder300MB(t *testing.T) {
	t.Parallel()
	backlogs := []backlog{{"zstd", 150_000, 7}}
	if os.Getenv("WEIR_MEMORY") == "all" {
		backlogs = nil
		for _, compression := range []string{"snappy", "zstd", "gzip"} {
			backlogs = append(backlogs, backlog{compression, 200, once}, backlog{compression, 200, 100},
				backlog{compression, 150_000, once}, backlog{compression, 150_000, 7})
		}
	}
	for _, b := range backlogs {
		t.Run(fmt.Sprintf("%s,size=%d,every=%d", b.compression, b.size, b.every), func(t *testing.T) {
			c, group := kafkatest.New(t), kafkatest.Name()
			topic := b.write(t, c)
			r := c.Relay("-from", topic, "-group", group, "-workers", "64", "-hang-key", "hung", "-commit-interval", "200ms")
			ends := c.Ends(topic)
			for _, partition := range []int32{1, 2, 3} {
				c.AwaitCommit(group, topic, partition, ends[partition])
			}
			// Partition 0 goes on until it is read or paused, and the peak with it.
			var peak int64
			var gaps string
			for before := int64(-1); peak != before; time.Sleep(time.Second) {
				if now := c.Commits(group, topic)[0].Metadata; now != gaps {
					gaps, peak = now, -1
				}
				before, peak = peak, r.PeakMemory()
			}
			t.Logf("the peak is %d MB", peak/1e6)
			require.Less(t, peak, int64(300e6))
			require.Zero(t, c.Committed(group, topic)[0])
		})
	}
}
