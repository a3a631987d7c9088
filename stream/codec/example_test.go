package codec_test

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/weir/weir/stream/codec"
)

func ExampleNew() {
	addresses := codec.New(
		func(data []byte) (netip.Addr, error) { return netip.ParseAddr(string(data)) },
		netip.Addr.MarshalText)
	fmt.Println(addresses.Decode(context.Background(), []byte("192.0.2.1")))
	// Output: 192.0.2.1 <nil>
}

func ExampleNullable() {
	balances := codec.Nullable(codec.JSON[int]())
	balance, err := balances.Decode(context.Background(), nil)
	fmt.Println(balance == nil, err)
	// Output: true <nil>
}
