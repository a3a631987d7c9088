package stream_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/stream"
)

func ExampleMap() {
	words := stream.FromSlice([]string{"1", "20"})
	numbers := stream.Map(words, func(_ context.Context, s string) (int, error) { return strconv.Atoi(s) })
	fmt.Println(stream.Collect(context.Background(), numbers))
	// Output: [1 20] <nil>
}

func ExampleTap() {
	logged := stream.Tap(stream.FromSlice([]int{1, 2}), func(_ context.Context, n int) error {
		fmt.Println("saw", n)
		return nil
	})
	fmt.Println(stream.Collect(context.Background(), logged))
	// Output:
	// saw 1
	// saw 2
	// [1 2] <nil>
}

func ExampleFilter() {
	numbers := stream.FromSlice([]int{1, 2, 3, 4})
	even := stream.Filter(numbers, func(n int) bool { return n%2 == 0 })
	fmt.Println(stream.Collect(context.Background(), even))
	// Output: [2 4] <nil>
}

func ExampleFlatMap() {
	lines := stream.FromSlice([]string{"a b", "", "c"})
	words := stream.FlatMap(lines, func(_ context.Context, line string) ([]string, error) {
		return strings.Fields(line), nil
	})
	fmt.Println(stream.Collect(context.Background(), words))
	// Output: [a b c] <nil>
}

func ExampleFlatten() {
	pages := stream.FromSlice([][]int{{1, 2}, {}, {3}})
	numbers := stream.Flatten(pages)
	fmt.Println(stream.Collect(context.Background(), numbers))
	// Output: [1 2 3] <nil>
}

func ExampleMapOrdered() {
	numbers := stream.FromSlice([]int{3, 1, 2})
	squares := stream.MapOrdered(numbers, 8, func(_ context.Context, n int) (int, error) { return n * n, nil })
	fmt.Println(stream.Collect(context.Background(), squares))
	// Output: [9 1 4] <nil>
}

func ExampleMapUnordered() {
	numbers := stream.FromSlice([]int{3, 1, 2})
	squares := stream.MapUnordered(numbers, 8, func(_ context.Context, n int) (int, error) { return n * n, nil })
	values, err := stream.Collect(context.Background(), squares)
	slices.Sort(values) // they come as they are ready
	fmt.Println(values, err)
	// Output: [1 4 9] <nil>
}

func ExampleMapByKey() {
	type event struct{ customer, kind string }
	events := stream.FromSlice([]event{{"a", "order"}, {"b", "order"}, {"a", "refund"}})
	handled := stream.MapByKey(events, 8, func(e event) string { return e.customer },
		func(_ context.Context, e event) (event, error) { return event{e.customer, e.kind + "ed"}, nil })
	values, err := stream.Collect(context.Background(), handled)
	history := map[string][]string{}
	for _, e := range values {
		history[e.customer] = append(history[e.customer], e.kind)
	}
	fmt.Println(history, err)
	// Output: map[a:[ordered refunded] b:[ordered]] <nil>
}

func ExampleBatch() {
	numbers := stream.FromSlice([]int{1, 2, 3, 4, 5})
	pairs := stream.Batch(numbers, 2, time.Minute)
	fmt.Println(stream.Collect(context.Background(), pairs))
	// Output: [[1 2] [3 4] [5]] <nil>
}

func ExampleBatchByKey() {
	words := stream.FromSlice([]string{"ant", "bee", "ape", "asp"})
	pairs := stream.BatchByKey(words, 2, time.Minute, func(word string) byte { return word[0] })
	fmt.Println(stream.Collect(context.Background(), pairs))
	// Output: [[ant ape] [bee] [asp]] <nil>
}

func ExampleBatchByBytes() {
	words := stream.FromSlice([]string{"a", "weir", "holds", "water", "up"})
	packets := stream.BatchByBytes(words, 8, time.Minute, func(word string) int { return len(word) })
	fmt.Println(stream.Collect(context.Background(), packets))
	// Output: [[a weir] [holds] [water up]] <nil>
}

func ExampleTake() {
	numbers := stream.FromSlice([]int{1, 2, 3})
	first := stream.Take(numbers, 2)
	fmt.Println(stream.Collect(context.Background(), first))
	// Output: [1 2] <nil>
}

func ExampleTakeWhile() {
	numbers := stream.FromSlice([]int{1, 2, 30, 4})
	small := stream.TakeWhile(numbers, func(n int) bool { return n < 10 })
	fmt.Println(stream.Collect(context.Background(), small))
	// Output: [1 2] <nil>
}

func ExampleSkip() {
	lines := stream.FromSlice([]string{"header", "a", "b"})
	rows := stream.Skip(lines, 1)
	fmt.Println(stream.Collect(context.Background(), rows))
	// Output: [a b] <nil>
}

func ExampleDistinct() {
	words := stream.FromSlice([]string{"Go", "go", "Kafka", "GO"})
	fresh := stream.Distinct(words, 1000, strings.ToLower)
	fmt.Println(stream.Collect(context.Background(), fresh))
	// Output: [Go Kafka] <nil>
}

func ExampleScan() {
	numbers := stream.FromSlice([]int{1, 2, 3})
	totals := stream.Scan(numbers, func(total, n int) (int, error) { return total + n, nil })
	fmt.Println(stream.Collect(context.Background(), totals))
	// Output: [1 3 6] <nil>
}

func ExampleReduce() {
	numbers := stream.FromSlice([]int{1, 2, 3})
	total := stream.Reduce(numbers, func(total, n int) (int, error) { return total + n, nil })
	fmt.Println(stream.Collect(context.Background(), total))
	// Output: [6] <nil>
}

func ExampleBuffer() {
	numbers := stream.FromSlice([]int{1, 2, 3})
	ahead := stream.Buffer(numbers, 100)
	fmt.Println(stream.Collect(context.Background(), ahead))
	// Output: [1 2 3] <nil>
}

func ExampleThrottle() {
	numbers := stream.FromSlice([]int{1, 2, 3})
	paced := stream.Throttle(numbers, rate.NewLimiter(100, 1)) // 100 a second
	fmt.Println(stream.Collect(context.Background(), paced))
	// Output: [1 2 3] <nil>
}

func ExampleDebounce() {
	typed := stream.FromSlice([]string{"w", "we", "weir"})
	searches := stream.Debounce(typed, time.Minute)
	fmt.Println(stream.Collect(context.Background(), searches))
	// Output: [weir] <nil>
}

func ExampleSample() {
	levels := stream.FromSlice([]float64{1.2, 1.3, 1.5})
	readings := stream.Sample(levels, time.Minute)
	fmt.Println(stream.Collect(context.Background(), readings))
	// Output: [1.5] <nil>
}
