package demo

import (
	"context"
	"fmt"

	"github.com/weir/weir/sink"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

// An Order is what the examples process. Each customer's IDs ascend.
type Order struct {
	ID         int    `json:"id"`
	CustomerID string `json:"customer"`
	Cents      int    `json:"cents"`
}

// Customer is an order's key.
func (o Order) Customer() string { return o.CustomerID }

// PlaceOrders writes orders 1 to n, of 50 customers, to the topic "orders". Every hundredth is for 0 cents.
func (k *Kafka) PlaceOrders(ctx context.Context, n int) error {
	orders := make([]Order, n)
	for i := range orders {
		id := i + 1
		orders[i] = Order{ID: id, CustomerID: fmt.Sprintf("customer-%02d", id%50), Cents: id % 100 * 25}
	}
	topic := sink.Topic(k.Topic("orders"), codec.JSON[Order](), Order.Customer, sink.Conn(k.Conn...))
	return stream.To(stream.FromSlice(orders), topic).Run(ctx)
}
