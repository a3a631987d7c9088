package health_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/health"
	"github.com/weir/weir/stream"
)

var tags = regexp.MustCompile(`(\s|<[^>]*>)+`)

// words returns a page's text, with single spaces.
func words(html string) string { return tags.ReplaceAllString(html, " ") }

func crowded() fixed {
	s := fixed{Name: "crowded", Phase: health.Running}
	for i := range int32(1000) {
		s.Partitions = append(s.Partitions, health.Partition{Topic: "orders", Partition: i, Lag: int64(i)})
	}
	s.Partitions[7] = health.Partition{
		Topic: "orders", Partition: 7, Committed: 30, Lag: 100, Uncommitted: 10, InFlight: 20, BehindGap: 30,
		Oldest: 40, OldestAge: time.Minute, HeldBy: "charge",
	}
	return s
}

func TestTheWorstOfManyPartitionsComeFirst(t *testing.T) {
	page := get("/statusz", crowded()).Body.String()
	require.Equal(t, 50, strings.Count(page, `class="bar"`))
	require.Contains(t, words(page), "the worst 50 of 1,000")
	require.Contains(t, words(page), "record orders/7 30 20 30 100 offset 40, 1m0s, in charge orders/999 ")
	require.Equal(t, 1000, strings.Count(get("/statusz?all", crowded()).Body.String(), `class="bar"`))
}

func TestABarDividesTheLag(t *testing.T) {
	var got []string
	for _, match := range regexp.MustCompile(`flex-grow: (\d+)" title="([^"]*)`).FindAllStringSubmatch(get("/statusz", crowded()).Body.String(), 4) {
		got = append(got, match[1]+": "+match[2])
	}
	require.Equal(t, []string{"100: 10 done, to be committed", "200: 20 in flight", "300: 30 done behind a gap", "400: 40 not yet read"}, got)
}

func TestRatesAreOfTheTimeSinceAnEarlierRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work := 10 * time.Millisecond
		p := stream.ForEach(stream.FromSlice(make([]int, 1000)), func(context.Context, int) error { time.Sleep(work); return nil })
		handler := health.Handler(p)
		after := func(d time.Duration) string {
			time.Sleep(d)
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/statusz", nil))
			return words(w.Body.String())
		}
		ended := make(chan error)
		go func() { ended <- p.Run(t.Context()) }()
		require.Contains(t, after(time.Second+work/2), " each – 0 1 / 1 10ms ≤ 10ms 101 ")
		require.Contains(t, after(2*time.Second), " each 100 0 1 / 1 10ms ≤ 10ms 301 ")
		require.NoError(t, <-ended)
		go func() { ended <- p.Run(t.Context()) }()
		require.Contains(t, after(work*3/2), " each – ", "a new run's counts are not compared with the last one's")
		require.NoError(t, <-ended)
	})
}

func TestTheStatusPageIsReadOnly(t *testing.T) {
	w := httptest.NewRecorder()
	health.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/statusz", nil))
	require.Equal(t, http.StatusMethodNotAllowed, w.Code)
}
