package rx_test

import (
	"context"
	"fmt"

	"github.com/reactivex/rxgo/v2"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/rx"
	"github.com/weir/weir/stream/streamtest"
)

func ExampleTo() {
	words := streamtest.NewSource("one", "two")
	observation, leave := context.WithCancel(context.Background())
	defer leave()
	for item := range rx.To(context.Background(), words.Stream()).Observe(rxgo.WithContext(observation)) {
		if item.Error() {
			fmt.Println(item.E)
			continue
		}
		m := item.V.(stream.Message[string])
		fmt.Println(m.Value, m.Ack())
	}
	fmt.Println(words.Outcomes())
	// Output:
	// one <nil>
	// two <nil>
	// [acked acked]
}

func ExampleFrom() {
	fmt.Println(stream.Collect(context.Background(), rx.From[int](rxgo.Range(1, 3))))
	// Output: [1 2 3] <nil>
}
