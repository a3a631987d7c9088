// Exactlyonce writes a receipt for each order in rolling transactions. It is aborted in mid-stream and started again,
// and a read_committed reader still sees each receipt once.
//
//	go run ./examples/exactlyonce [-brokers localhost:9092]
package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

const total = 3000

func main() { demo.Main(run, "orders", "receipts") }

func run(ctx context.Context, kafka *demo.Kafka) error {
	if err := kafka.PlaceOrders(ctx, total); err != nil {
		return err
	}
	var first *stream.Pipeline
	first = pipeline(kafka, func(ctx context.Context, o demo.Order) (int, error) {
		if o.ID == total/2 {
			fmt.Println("aborting with calls in flight")
			first.Abort()
		}
		return price(ctx, o)
	})
	if err := first.Run(ctx); !errors.Is(err, stream.ErrIncomplete) {
		return fmt.Errorf("the first run should have been cut short: %w", err)
	}
	if err := pipeline(kafka, price).Run(ctx); err != nil {
		return err
	}
	receipts, err := kafka.Visible(ctx, "receipts")
	fmt.Printf("%d orders, %d receipts\n", total, receipts)
	return err
}

func pipeline(kafka *demo.Kafka, price func(context.Context, demo.Order) (int, error)) *stream.Pipeline {
	id := kafka.Group + "-0" // one for each instance
	records := source.Kafka(source.Config{Conn: kafka.Conn, Group: kafka.Group, Topics: []string{kafka.Topic("orders")}, UntilEnd: true})
	prices := stream.MapByKey(source.Decode(records, codec.JSON[demo.Order]()), 64, demo.Order.Customer, price)
	receipts := sink.Topic(kafka.Topic("receipts"), codec.JSON[int](), nil)
	return stream.To(prices, sink.ExactlyOnce(id, receipts))
}

// price has no effects outside Kafka. If it had, they could happen twice.
func price(_ context.Context, o demo.Order) (int, error) {
	time.Sleep(rand.N(10 * time.Millisecond))
	return o.Cents * 120 / 100, nil
}
