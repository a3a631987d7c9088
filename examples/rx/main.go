// Rx sums orders with RxGo's operators, and acks each once it is filtered out or its batch is done.
//
//	go run ./examples/rx [-brokers localhost:9092]
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
	"github.com/weir/weir/stream/rx"
)

type message = stream.Message[demo.Order]

func main() { demo.Main(run, "orders") }

func run(ctx context.Context, kafka *demo.Kafka) error {
	if err := kafka.PlaceOrders(ctx, 1000); err != nil {
		return err
	}
	records := source.Kafka(source.Config{Conn: kafka.Conn, Group: kafka.Group, Topics: []string{kafka.Topic("orders")}, UntilEnd: true})
	batches := rx.To(ctx, source.Decode(records, codec.JSON[demo.Order]())).
		Filter(isPaid).
		BufferWithTimeOrCount(rxgo.WithDuration(100*time.Millisecond), 250)

	// ctx drains the pipeline. The observation outlives it, to settle what is in flight.
	observation, leave := context.WithCancel(context.Background())
	defer leave()
	orders, cents := 0, 0
	for item := range batches.Observe(rxgo.WithContext(observation)) {
		if item.Error() {
			return item.E
		}
		for _, v := range item.V.([]any) {
			m := v.(message)
			orders, cents = orders+1, cents+m.Value.Cents
			_ = m.Ack() // a refusal means that the record has gone to its next owner
		}
		fmt.Printf("%d paid orders make %d cents\n", orders, cents)
	}
	return kafka.Report(ctx)
}

// isPaid acks what it rejects, as RxGo would drop it unsettled.
func isPaid(v any) bool {
	m := v.(message)
	if m.Value.Cents == 0 {
		_ = m.Ack()
	}
	return m.Value.Cents > 0
}
