// Service calls a slow, flaky HTTP API in order for each customer, with retries, dead letters and health probes, and
// drains on SIGTERM. pipeline.go and client.go are what you would write; api.go plays the API.
//
//	go run ./examples/service [-brokers localhost:9092] [-serve] [-listen 127.0.0.1:8080]
package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/health"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream/codec"
)

var (
	listen = flag.String("listen", "127.0.0.1:0", "the `address` of the health probes")
	serve  = flag.Bool("serve", false, "run until SIGTERM or an interrupt, not only until the last order")
)

func main() { demo.Main(run, "orders", "receipts", "orders.dlq") }

func run(ctx context.Context, kafka *demo.Kafka) error {
	api := newFlakyAPI()
	server := httptest.NewServer(api)
	defer server.Close()
	if err := kafka.PlaceOrders(ctx, 500); err != nil {
		return err
	}

	records := source.Kafka(source.Config{Conn: kafka.Conn, Group: kafka.Group, Topics: []string{kafka.Topic("orders")}, UntilEnd: !*serve})
	p := billing(records, client{server.Client(), server.URL},
		sink.Topic(kafka.Topic("receipts"), codec.JSON[receipt](), nil),
		sink.DeadLetter(kafka.Topic("orders.dlq")))

	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	probes := &http.Server{Handler: health.Handler(p), ReadHeaderTimeout: 5 * time.Second}
	defer probes.Close()
	go probes.Serve(listener) //nolint:errcheck // if it fails, so do the probes
	fmt.Printf("probes: http://%s/readyz\n", listener.Addr())

	if err := p.Run(ctx); err != nil { // SIGTERM cancels ctx: Run finishes the started orders, commits and returns nil
		return err
	}
	charged, turnedAway, late := api.totals()
	fmt.Printf("the API charged %d orders, %d out of order, and turned away %d calls\n", charged, late, turnedAway)
	return kafka.Report(ctx)
}
