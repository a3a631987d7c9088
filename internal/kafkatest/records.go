package kafkatest

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Produce writes the records, each to the partition that it names.
func (c *Cluster) Produce(records ...*kgo.Record) {
	require.NoError(c.t, c.Client.ProduceSync(c.Context(), records...).FirstErr())
}

// Numbered returns n records for a partition. The i-th has the value i and the key "PARTITION-i", with i modulo keys.
func Numbered(topic string, partition int32, n, keys int) []*kgo.Record {
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{
			Topic: topic, Partition: partition, Key: fmt.Appendf(nil, "%d-%d", partition, i%keys), Value: []byte(strconv.Itoa(i)),
		}
	}
	return records
}

// Filled makes a topic with n Numbered records, of n keys, in each partition.
func (c *Cluster) Filled(partitions int32, n int) string {
	topic := c.Topic(partitions)
	for p := range partitions {
		c.Produce(Numbered(topic, p, n, n)...)
	}
	return topic
}

// Begin writes the records in a transaction, and returns the function that ends it.
func (c *Cluster) Begin(records ...*kgo.Record) (end func(kgo.TransactionEndTry)) {
	client := c.NewClient(kgo.TransactionalID(Name()), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(c.t, client.BeginTransaction())
	require.NoError(c.t, client.ProduceSync(c.Context(), records...).FirstErr())
	return func(try kgo.TransactionEndTry) {
		before := c.Ends(records[0].Topic)[records[0].Partition]
		require.NoError(c.t, client.EndTransaction(c.Context(), try))
		Eventually(c.t, "the marker is written", func() bool { return c.Ends(records[0].Topic)[records[0].Partition] > before })
	}
}

// Ends returns each partition's high watermark.
func (c *Cluster) Ends(topic string) map[int32]int64 { return c.list(topic, c.Admin.ListEndOffsets) }

func (c *Cluster) list(topic string, list func(context.Context, ...string) (kadm.ListedOffsets, error)) map[int32]int64 {
	offsets := map[int32]int64{}
	Eventually(c.t, "offsets are listed", func() bool {
		listed, err := list(c.Context(), topic)
		listed.Each(func(o kadm.ListedOffset) { offsets[o.Partition] = o.Offset })
		return err == nil && listed.Error() == nil
	})
	return offsets
}

// Read returns the topic's committed records, in order within each partition. It waits for open transactions to end.
func (c *Cluster) Read(topic string) (records []*kgo.Record) {
	c.ReadEach(topic, func(r *kgo.Record) { records = append(records, r) })
	return records
}

// ReadEach is like Read, but keeps no record.
func (c *Cluster) ReadEach(topic string, take func(*kgo.Record), opts ...kgo.Opt) {
	ends := c.Ends(topic)
	for partition, start := range c.list(topic, c.Admin.ListStartOffsets) {
		if start >= ends[partition] {
			delete(ends, partition)
		}
	}
	client := c.NewClient(append(opts, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.FetchMaxWait(100*time.Millisecond))...)
	defer client.Close()
	for len(ends) > 0 {
		fetches := client.PollFetches(c.Context())
		require.NoError(c.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				take(r)
			}
			if r.Offset+1 >= ends[r.Partition] {
				delete(ends, r.Partition)
			}
		}
	}
}

// Commits returns the group's commits for the topic, by partition.
func (c *Cluster) Commits(group, topic string) (commits map[int32]kadm.OffsetResponse) {
	Eventually(c.t, "the coordinator answers", func() bool {
		all, err := c.Admin.FetchOffsets(c.Context(), group)
		commits = all[topic]
		return err == nil || errors.Is(err, kerr.GroupIDNotFound)
	})
	return commits
}

// Committed returns the group's offsets for the topic, by partition.
func (c *Cluster) Committed(group, topic string) map[int32]int64 {
	offsets := map[int32]int64{}
	for partition, commit := range c.Commits(group, topic) {
		offsets[partition] = commit.At
	}
	return offsets
}

// AwaitCommit waits until the group's offset for a partition is the one given.
func (c *Cluster) AwaitCommit(group, topic string, partition int32, offset int64) {
	c.t.Helper()
	Eventually(c.t, fmt.Sprintf("partition %d is committed at %d", partition, offset), func() bool {
		at, ok := c.Committed(group, topic)[partition]
		return ok && at == offset
	})
}

// AwaitNoLag waits until the group's offsets are the topic's ends.
func (c *Cluster) AwaitNoLag(group, topic string) {
	c.t.Helper()
	for partition, end := range c.Ends(topic) {
		if end > 0 {
			c.AwaitCommit(group, topic, partition, end)
		}
	}
}

// Commit stores an offset, with metadata, for a group that has no members.
func (c *Cluster) Commit(group, topic string, partition int32, offset int64, metadata string) {
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: topic, Partition: partition, At: offset, LeaderEpoch: -1, Metadata: metadata})
	Eventually(c.t, "the commit is stored", func() bool { return c.Admin.CommitAllOffsets(c.Context(), group, offsets) == nil })
}

// Trim deletes a partition's records below the offset, as retention would.
func (c *Cluster) Trim(topic string, partition int32, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, partition, offset, -1)
	deleted, err := c.Admin.DeleteRecords(c.Context(), offsets)
	require.NoError(c.t, errors.Join(err, deleted.Error()))
}
