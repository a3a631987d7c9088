package chaos

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
)

const (
	abortedProducer = 7
	transactional   = 0x10 // among a batch's attributes
)

// A forged batch is one that no producer would make. Kafka itself checks only that its checksum and its counts are true.
type forged struct {
	records    []byte // as compressed
	codec      kgo.CompressionCodecType
	count      int32 // of the offsets that it takes
	claimed    int32 // the count that it states, if another
	emptied    bool  // by compaction, so it states none
	aborted    bool
	damagedSum bool
}

// forge makes a batch of n records like the given one.
func forge(t *testing.T, codec kgo.CompressionCodec, n int, like kmsg.Record) forged {
	var records, body []byte
	for i := range n {
		like.OffsetDelta = int32(i)
		body = like.AppendTo(body[:0])[1:] // without its length, which is 0 so far
		records = append(binary.AppendVarint(records, int64(len(body))), body...)
	}
	return pack(t, codec, n, records)
}

// pack makes a batch of bytes that pass for n records.
func pack(t *testing.T, codec kgo.CompressionCodec, n int, records []byte) forged {
	f := forged{records: records, count: int32(n)}
	compressor, err := kgo.DefaultCompressor(codec)
	require.NoError(t, err)
	if compressor != nil {
		f.records, f.codec = compressor.Compress(new(bytes.Buffer), records)
	}
	return f
}

// times returns a batch that decompresses to n times as much, as gzip takes one member after another.
func (f forged) times(n int) forged {
	f.records, f.count = bytes.Repeat(f.records, n), f.count*int32(n)
	return f
}

// zeros returns a batch of so many MiB of them, as a zstd frame of blocks that each repeat a byte 131,072 times.
func zeros(mib int, claimed int32) forged {
	head, block, last := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 0x50}, []byte{2, 0, 0x10, 0}, []byte{1, 0, 0}
	return forged{records: slices.Concat(head, bytes.Repeat(block, 8*mib), last), codec: kgo.CodecZstd, count: 1, claimed: claimed}
}

func (f forged) at(offset int64) []byte {
	batch := kmsg.RecordBatch{
		FirstOffset: offset, Magic: 2, Attributes: int16(f.codec), LastOffsetDelta: f.count - 1,
		ProducerID: -1, NumRecords: max(f.count, f.claimed), Records: f.records,
	}
	if f.emptied {
		batch.NumRecords = 0
	}
	if f.aborted {
		batch.ProducerID, batch.Attributes = abortedProducer, batch.Attributes|transactional
	}
	raw := batch.AppendTo(nil)
	sum := crc32.Checksum(raw[21:], crc32.MakeTable(crc32.Castagnoli))
	if f.damagedSum {
		sum++
	}
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-12))
	binary.BigEndian.PutUint32(raw[17:], sum)
	return raw
}

// A forgedLog is what a fake broker serves as its one partition.
type forgedLog struct {
	start    int64
	batches  []forged
	oneByOne bool          // a fetch gets one batch, however much it asks for
	skims    *atomic.Int64 // if set, counts the fetches that ask for a single batch
}

func (l forgedLog) end() int64 {
	end := l.start
	for _, f := range l.batches {
		end += int64(f.count)
	}
	return end
}

func (l forgedLog) read(from int64, limit int32) (raw []byte) {
	if l.skims != nil && limit == 1 {
		l.skims.Add(1)
	}
	offset := l.start
	for _, f := range l.batches {
		if offset+int64(f.count) > from {
			if raw != nil && (l.oneByOne || len(raw)+len(f.records) > int(limit)) {
				break
			}
			raw = slices.Concat(raw, f.at(offset))
		}
		offset += int64(f.count)
	}
	return raw
}

func (l forgedLog) serve(c *kafkatest.Cluster) {
	c.Fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		c.Fake.KeepControl()
		resp := request.ResponseKind().(*kmsg.FetchResponse)
		c.Fake.SleepControl(func() { time.Sleep(5 * time.Millisecond) })
		for _, t := range request.(*kmsg.FetchRequest).Topics {
			p := kmsg.NewFetchResponseTopicPartition()
			p.HighWatermark, p.LastStableOffset = l.end(), l.end()
			p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: abortedProducer}}
			p.RecordBatches = l.read(t.Partitions[0].FetchOffset, t.Partitions[0].PartitionMaxBytes)
			resp.Topics = append(resp.Topics, kmsg.FetchResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{p}})
		}
		return resp, nil, true
	})
	c.Fake.ControlKey(kmsg.ListOffsets.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		c.Fake.KeepControl()
		t, p := request.(*kmsg.ListOffsetsRequest).Topics[0], kmsg.NewListOffsetsResponseTopicPartition()
		if p.Offset = l.start; t.Partitions[0].Timestamp == -1 {
			p.Offset = l.end()
		}
		resp := request.ResponseKind().(*kmsg.ListOffsetsResponse)
		resp.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: t.Topic, Partitions: []kmsg.ListOffsetsResponseTopicPartition{p}}}
		return resp, nil, true
	})
}
