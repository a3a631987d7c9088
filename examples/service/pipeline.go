package main

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

// billing charges each order, 32 at a time and in order for each customer. It takes its ends as arguments, so that a
// test can give it ones with no broker.
func billing(records stream.Stream[*kgo.Record], api client, out stream.Sink[receipt], failed stream.Sink[*stream.Failure]) *stream.Pipeline {
	orders := source.Decode(records, codec.JSON[demo.Order]())
	receipts := stream.MapByKey(orders, 32, demo.Order.Customer, api.charge,
		stream.Name("charge"),
		stream.Timeout(5*time.Second),
		stream.Retry(stream.Backoff{Attempts: 6, Min: 50 * time.Millisecond}))
	return stream.To(receipts, out, stream.Name("billing"), stream.OnFailure(failed))
}
