package sravro_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weir/weir/stream/codec/registry"
	"github.com/weir/weir/stream/codec/registry/sravro"
)

func ExampleNew() {
	server := srfake.New()
	defer server.Close()

	type Order struct {
		ID int64 `avro:"id"`
	}
	client, err := sr.NewClient(sr.URLs(server.URL()))
	if err != nil {
		log.Fatal(err)
	}
	orders, err := sravro.New[Order](registry.Config{
		Client:   client,
		Schema:   `{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}`,
		Subject:  "orders-value",
		Register: true,
	})
	if err != nil {
		log.Fatal(err)
	}

	data, err := orders.Encode(context.Background(), Order{ID: 7})
	fmt.Printf("% x %v\n", data, err)
	fmt.Println(orders.Decode(context.Background(), data))
	// Output:
	// 00 00 00 00 01 0e <nil>
	// {7} <nil>
}
