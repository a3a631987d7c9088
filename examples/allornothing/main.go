// Allornothing imports a list of payments into a topic as one transaction. A list with a bad payment leaves nothing for
// a read_committed reader, although the payments before it had been sent.
//
//	go run ./examples/allornothing [-brokers localhost:9092]
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func main() { demo.Main(run, "payments") }

func run(ctx context.Context, kafka *demo.Kafka) error {
	for _, list := range [][]int{{100, 250, -75, 300}, {100, 250, 75, 300}} {
		err := importList(ctx, kafka, list)
		if err != nil && !errors.Is(err, sink.ErrRolledBack) {
			return err
		}
		visible, readErr := kafka.Visible(ctx, "payments")
		if readErr != nil {
			return readErr
		}
		fmt.Printf("%v: committed is %v, and readers see %d payments\n", list, err == nil, visible)
	}
	return nil
}

func importList(ctx context.Context, kafka *demo.Kafka, list []int) error {
	checked := stream.Tap(stream.FromSlice(list), func(ctx context.Context, cents int) error {
		if cents < 0 {
			return sink.SetRollbackOnly(ctx) // go on, to check the rest
		}
		return nil
	})
	payments := sink.Topic(kafka.Topic("payments"), codec.JSON[int](), nil)
	return stream.To(checked, sink.AllOrNothing(kafka.Group, payments, sink.Conn(kafka.Conn...))).Run(ctx)
}
