// Replay reads a dead-letter topic and sends each record, as it first was, to a retry topic. To have dead letters to
// replay, it first runs a pipeline with a bug; afterwards it runs the mended one on the retry topic.
//
//	go run ./examples/replay [-brokers localhost:9092]
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func main() { demo.Main(run, "orders", "orders.dlq", "orders.retry") }

func run(ctx context.Context, kafka *demo.Kafka) error {
	// With UntilEnd, a replay cannot chase the letters that are written while it runs.
	read := func(topic string) stream.Stream[*kgo.Record] {
		return source.Kafka(source.Config{Conn: kafka.Conn, Group: kafka.Group, Topics: []string{kafka.Topic(topic)}, UntilEnd: true})
	}
	process := func(topic string, ship func(context.Context, demo.Order) error) *stream.Pipeline {
		return stream.ForEach(source.Decode(read(topic), codec.JSON[demo.Order]()), ship,
			stream.OnFailure(sink.DeadLetter(kafka.Topic("orders.dlq"))))
	}
	// A topic of its own keeps the replay from the other groups that read the original.
	replay := stream.To(stream.Map(read("orders.dlq"), original), sink.Records(kafka.Topic("orders.retry")))

	if err := kafka.PlaceOrders(ctx, 300); err != nil {
		return err
	}
	for _, p := range []*stream.Pipeline{process("orders", buggy), replay, process("orders.retry", mended)} {
		if err := p.Run(ctx); err != nil {
			return err
		}
	}
	return kafka.Report(ctx)
}

// original returns the record that failed, without the dead letter's own headers.
func original(_ context.Context, r *kgo.Record) (*kgo.Record, error) {
	letter, err := sink.ReadLetter(r)
	if err != nil {
		return nil, err
	}
	fmt.Printf("replaying partition %d offset %d: %s\n", letter.Record.Partition, letter.Record.Offset, letter.Reason)
	return letter.Record, nil
}

func buggy(_ context.Context, o demo.Order) error {
	if o.Cents == 0 {
		return stream.Permanent(errors.New("free orders are not supported"))
	}
	return nil
}

func mended(_ context.Context, o demo.Order) error {
	fmt.Println("shipped order", o.ID)
	return nil
}
