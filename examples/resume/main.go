// Resume is a job for a single node: it has no consumer group, and keeps its positions in a compacted topic. It runs
// three times here, and each run reads only the orders that are new.
//
//	go run ./examples/resume [-brokers localhost:9092]
package main

import (
	"context"
	"fmt"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func main() { demo.Main(run, "orders") }

func run(ctx context.Context, kafka *demo.Kafka) error {
	conn, topic, positions := kafka.Conn, kafka.Topic("orders"), kafka.Reserve("positions")
	records := source.Kafka(source.Config{
		Conn:     conn,
		Name:     "invoicer",
		Store:    resume.Topic(positions),
		Topics:   []string{topic},
		UntilEnd: true,
	})
	orders := source.Decode(records, codec.JSON[demo.Order]())

	for _, placed := range []int{300, 0, 20} {
		if err := kafka.PlaceOrders(ctx, placed); err != nil {
			return err
		}
		invoiced := 0
		if err := stream.ForEach(orders, func(context.Context, demo.Order) error { invoiced++; return nil }).Run(ctx); err != nil {
			return err
		}
		fmt.Printf("%d orders placed, %d invoiced\n", placed, invoiced)
	}
	return nil
}
