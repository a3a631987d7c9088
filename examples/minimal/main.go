// Minimal is the README's program. It needs a broker with the topics orders, receipts and orders.dlq.
//
//	go run ./examples/minimal localhost:9092
package main

import (
	"context"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/health"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	records := source.Kafka(source.Config{
		Conn:   []kgo.Opt{kgo.SeedBrokers(os.Args[1:]...)}, // TLS and SASL go here too
		Group:  "billing",
		Topics: []string{"orders"},
	})
	orders := source.Decode(records, codec.JSON[Order]())
	receipts := stream.MapByKey(orders, 64, Order.Key, charge, stream.Retry(stream.Backoff{Attempts: 6}))
	p := stream.To(receipts, sink.Topic("receipts", codec.JSON[Order](), Order.Key),
		stream.OnFailure(sink.DeadLetter("orders.dlq")))

	go func() { log.Print(http.ListenAndServe("localhost:8080", health.Handler(p))) }()
	if err := p.Run(ctx); err != nil { // SIGTERM drains and commits
		log.Fatal(err)
	}
}

type Order struct {
	Customer string `json:"customer"`
	Paid     bool   `json:"paid"`
}

func (o Order) Key() string { return o.Customer }

func charge(_ context.Context, o Order) (Order, error) {
	o.Paid = true // call your API here: 64 calls at once, one at a time for each customer
	return o, nil
}
