// Queue uses a topic as a work queue. Its orders are shipped through a share group, in no particular order: one that
// meets a busy carrier is released and comes again, and one that can never be shipped becomes a dead letter. Any number
// of such processes can work on the topic, however few partitions it has. It needs Kafka 4.2 or later.
//
//	go run ./examples/queue [-brokers localhost:9092]
package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

const total = 1000

type parcel struct {
	Order int `json:"order"`
}

func main() { demo.Main(run, "orders", "parcels", "orders.dlq") }

func run(ctx context.Context, kafka *demo.Kafka) error {
	if err := kafka.PlaceOrders(ctx, total); err != nil {
		return err
	}
	// A queue has no end. A service runs until ctx is cancelled; this one stops once it has seen every order through.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	count := tally{stop: stop}

	records := source.Share(source.ShareConfig{
		Conn:          kafka.Conn,
		Group:         kafka.Group,
		Topics:        []string{kafka.Topic("orders")},
		DeliveryLimit: 5, // only counts if the group's own cannot be read, or is higher
	})
	orders := source.Decode(records, codec.JSON[demo.Order]())
	parcels := stream.MapUnordered(orders, 64, count.of(ship))
	p := stream.To(parcels, sink.Topic(kafka.Topic("parcels"), codec.JSON[parcel](), nil),
		stream.OnFailure(sink.DeadLetter(kafka.Topic("orders.dlq"))))
	if err := p.Run(ctx); err != nil {
		return err
	}
	fmt.Printf("%d orders were released and came again\n", count.again.Load())
	return kafka.Report(ctx)
}

// ship stands in for a call to a carrier, who is busy at first for every 250th order.
func ship(ctx context.Context, o demo.Order) (parcel, error) {
	if o.Cents == 0 {
		return parcel{}, stream.Permanent(errors.New("nothing to ship")) // a dead letter, then rejected
	}
	if o.ID%250 == 1 && source.Record(ctx).DeliveryCount() == 1 {
		return parcel{}, errors.New("the carrier is busy") // released after a backoff
	}
	select {
	case <-time.After(10 * time.Millisecond):
		return parcel{Order: o.ID}, nil // accepted once the broker has the parcel
	case <-ctx.Done():
		return parcel{}, ctx.Err()
	}
}

type call = func(context.Context, demo.Order) (parcel, error)

// A tally counts calls, and stops the pipeline after the last. The drain then finishes what is on its way.
type tally struct {
	final, again atomic.Int64
	stop         func()
}

func (t *tally) of(next call) call {
	return func(ctx context.Context, o demo.Order) (parcel, error) {
		p, err := next(ctx, o)
		if err != nil && !stream.IsPermanent(err) {
			t.again.Add(1)
		} else if t.final.Add(1) == total {
			t.stop()
		}
		return p, err
	}
}
