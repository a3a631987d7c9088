package sink

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

const (
	// defaultMaxBytes is the limit assumed for a topic whose settings cannot be read. A broker's default is 1,048,588.
	defaultMaxBytes = 1_048_588
	// maxRecordBytes is the most that Weir writes as one record, whatever the topic allows.
	maxRecordBytes = 64 << 20
	// What a batch of one record, and each of its headers, takes at most beyond the user's bytes.
	batchOverhead, headerOverhead = 96, 10
)

// A target is what a topic will take. Records are checked against it before they are sent, because the broker refuses
// a whole batch for one bad record.
type target struct {
	topic     string
	maxBytes  int
	limitFrom string
	compacted bool
}

func (t *target) describe(ctx context.Context, client *kgo.Client) error {
	if _, err := kafka.Describe(ctx, client, t.topic); err != nil {
		return err
	}
	config, err := kafka.TopicSettings(ctx, client, t.topic)
	if err != nil {
		return err
	}
	n, err := strconv.Atoi(config["max.message.bytes"])
	if t.limitFrom = "max.message.bytes"; err != nil {
		own, _ := client.OptValue(kgo.ProducerBatchMaxBytes).(int32)
		n, t.limitFrom = max(int(own), defaultMaxBytes), "assumed, as its settings may not be read; kgo.ProducerBatchMaxBytes raises it"
	}
	t.maxBytes, t.compacted = min(n, maxRecordBytes), strings.Contains(config["cleanup.policy"], "compact")
	return nil
}

func (t *target) check(r *kgo.Record) error {
	if size := kafka.Size(r) + batchOverhead + headerOverhead*len(r.Headers); size > t.maxBytes {
		return stream.Permanent(fmt.Errorf("sink: the record takes %d bytes, and topic %q allows %d (%s): %w",
			size, t.topic, t.maxBytes, t.limitFrom, kerr.MessageTooLarge))
	}
	if t.compacted && r.Key == nil {
		return stream.Permanent(fmt.Errorf("sink: the record has no key, and topic %q is compacted: %w", t.topic, kerr.InvalidRecord))
	}
	return nil
}

// batchLimit returns the size of the batches that the client may make, within the range that it accepts.
func (t *target) batchLimit() int32 { return int32(max(t.maxBytes, 512)) }
