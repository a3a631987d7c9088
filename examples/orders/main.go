// Orders reads orders from a topic, charges them 64 at a time but in order for each customer, and writes receipts to
// another topic. An order is committed only once the broker has its receipt.
//
//	go run ./examples/orders [-brokers localhost:9092]
package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

const total = 5000

type receipt struct {
	Order int `json:"order"`
	Cents int `json:"cents"`
}

func main() { demo.Main(run, "orders", "receipts") }

func run(ctx context.Context, kafka *demo.Kafka) error {
	if err := kafka.PlaceOrders(ctx, total); err != nil {
		return err
	}

	records := source.Kafka(source.Config{
		Conn:     kafka.Conn,
		Group:    kafka.Group,
		Topics:   []string{kafka.Topic("orders")},
		UntilEnd: true, // a service leaves this out, and runs until ctx is cancelled
	})
	orders := source.Decode(records, codec.JSON[demo.Order]())
	receipts := stream.MapByKey(orders, 64, demo.Order.Customer, charge)
	counted := stream.Tap(receipts, progress())
	p := stream.To(counted, sink.Topic(kafka.Topic("receipts"), codec.JSON[receipt](), nil)) // nil keeps the order's key
	if err := p.Run(ctx); err != nil {
		return err
	}
	return kafka.Report(ctx)
}

// charge stands in for a call that takes 10 ms on average: one at a time, these orders would take 50 s.
func charge(ctx context.Context, o demo.Order) (receipt, error) {
	select {
	case <-time.After(rand.N(20 * time.Millisecond)):
		return receipt{Order: o.ID, Cents: o.Cents}, nil
	case <-ctx.Done():
		return receipt{}, ctx.Err()
	}
}

// progress needs no lock, as Tap makes one call at a time.
func progress() func(context.Context, receipt) error {
	charged := 0
	return func(context.Context, receipt) error {
		if charged++; charged%1000 == 0 {
			fmt.Printf("charged %d of %d orders\n", charged, total)
		}
		return nil
	}
}
