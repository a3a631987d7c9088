package demo

import (
	"context"
	"crypto/rand"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

// Visible returns how many of a topic's records a read_committed reader sees.
func (k *Kafka) Visible(ctx context.Context, topic string) (n int, err error) {
	records := source.Kafka(source.Config{Conn: k.Conn, Group: k.Group + "-" + rand.Text(), Topics: []string{k.Topic(topic)}, UntilEnd: true})
	if err := k.awaitMarkers(ctx, k.Topic(topic)); err != nil {
		return 0, err
	}
	err = stream.ForEach(records, func(context.Context, *kgo.Record) error { n++; return nil }).Run(ctx)
	return n, err
}

// awaitMarkers waits until the topic's transactions have ended, which is a moment after their commits are answered.
func (k *Kafka) awaitMarkers(ctx context.Context, topic string) error {
	for ; ; time.Sleep(20 * time.Millisecond) {
		ends, err := k.admin.ListEndOffsets(ctx, topic)
		if err != nil {
			return err
		}
		stable, err := k.admin.ListCommittedOffsets(ctx, topic)
		if err != nil || maps.EqualFunc(ends[topic], stable[topic], func(a, b kadm.ListedOffset) bool { return a.Offset == b.Offset }) {
			return err
		}
	}
}
