package health_test

import (
	"context"
	"errors"
	"flag"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

var screenshot = flag.String("screenshot", "", "write a picture of the status page to this PNG file")

// browser returns a function that shows a handler's page in Chromium, under a path prefix, for five seconds of the
// browser's virtual time. That returns the document as it then is.
func browser(t *testing.T) func(handler http.Handler, query string, flags ...string) string {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("chromium is not on the PATH")
	}
	return func(handler http.Handler, query string, flags ...string) string {
		mux := http.NewServeMux()
		mux.Handle("/internal/health/", handler)
		server := httptest.NewServer(mux)
		defer server.Close()
		flags = append(flags, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
			"--disable-component-update", "--disable-sync", "--user-data-dir="+t.TempDir(), "--virtual-time-budget=5000", "--dump-dom")
		if os.Geteuid() == 0 {
			flags = append(flags, "--no-sandbox")
		}
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
		defer cancel()
		var log strings.Builder
		cmd := exec.CommandContext(ctx, chromium, append(flags, server.URL+"/internal/health/statusz"+query)...)
		cmd.Stderr = &log
		document, err := cmd.Output()
		require.NoError(t, err, log.String())
		return string(document)
	}
}

func TestInABrowserThePageRefreshesAndThenSaysThatItIsStale(t *testing.T) {
	show := browser(t)
	var requests atomic.Int32
	document := show(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch requests.Add(1) {
		case 1:
			health.Handler(fixed{Name: "first"}).ServeHTTP(w, r)
		case 2:
			health.Handler(crowded()).ServeHTTP(w, r)
		default:
			http.Error(w, "<main>a proxy's page</main>", http.StatusBadGateway)
		}
	}), "?all")
	require.Contains(t, document, "<title>crowded: Ready")
	require.Equal(t, 1000, strings.Count(document, `class="bar"`))
	require.Contains(t, document, `role="alert">The process does not answer`)
}

func TestInABrowserNamesStayText(t *testing.T) {
	show := browser(t)
	const name = `"'></title></th><marquee onstart=document.write(1)>{{.}}&amp;`
	document := show(health.Handler(fixed{
		Name: name, Phase: name, Stages: []health.Stage{{Name: name}},
		Conditions: []health.Condition{{Name: name, Detail: name}},
		Overdue:    []*health.MaxAgeError{{Stage: name, Origin: ack.Origin{Topic: name}}},
		Partitions: []health.Partition{{Topic: name, InFlight: 1, HeldBy: name}},
	}), "")
	require.NotContains(t, document, "</marquee>")
	require.NotContains(t, document, `onstart="`)
	for _, place := range []string{"<h1>" + name + "</h1>", ">" + name + "/0</th>", "<b>" + name + "</b>", "<li>" + name + ": " + name} {
		require.Contains(t, html.UnescapeString(document), place)
	}
	require.Contains(t, document, `role="alert" hidden`)
}

// charge hangs on one order, refuses one, and needs a second attempt at a few.
func charge() func(context.Context, int) (int, error) {
	var calls atomic.Int64
	return func(ctx context.Context, order int) (int, error) {
		switch r := source.Record(ctx); {
		case r.Partition == 2 && r.Offset == 417:
			<-ctx.Done()
			return 0, ctx.Err()
		case r.Partition == 0 && r.Offset == 100:
			return 0, stream.Permanent(errors.New("card 4111 is refused"))
		case calls.Add(1)%500 == 0:
			return 0, errors.New("card 4111 timed out")
		}
		time.Sleep(time.Duration(5+order%30) * time.Millisecond)
		return order, nil
	}
}

func TestInABrowserAHeldRecordIsPointedOut(t *testing.T) {
	show, c := browser(t), kafkatest.Fake(t)
	c.NamedTopic("orders", 4)
	for partition, n := range []int{600, 900, 7000, 3000} {
		records := kafkatest.Numbered("orders", int32(partition), n, 1)
		for i, r := range records {
			r.Value = []byte(strconv.Itoa(i))
		}
		c.Produce(records...)
	}
	records := source.Kafka(source.Config{Conn: c.Conn(), Group: "billing", Topics: []string{"orders"}, CommitInterval: time.Second})
	receipts := stream.MapUnordered(source.Decode(records, codec.JSON[int]()), 16, charge(), stream.Name("charge"), stream.Retry(stream.Backoff{Attempts: 3}))
	job := kafkatest.Start(t, stream.To(receipts, sink.Topic(c.NamedTopic("receipts", 1), codec.JSON[int](), nil), stream.Name("billing"),
		stream.OnFailure(sink.DeadLetter(c.NamedTopic("orders.dlq", 1))), stream.MaxAge(3*time.Second), stream.Budget(4000, 64<<20), stream.Drain(0)))
	handler := health.Handler(job)
	job.Await("the record is overdue", func(s health.Snapshot) bool {
		return len(s.Overdue) > 0 && s.Overdue[0].Origin.Offset == 417 && s.Partitions[2].Committed == 417
	})
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/statusz", nil))
	var flags []string
	if *screenshot != "" {
		flags = []string{"--screenshot=" + *screenshot, "--window-size=1200,720", "--hide-scrollbars"}
	}
	text := words(show(handler, "", flags...))
	require.Contains(t, text, `billing Not live running stage "charge" has left topic "orders" partition 2 offset 417 unsettled`)
	require.Regexp(t, `record orders/2 (paused )?417 [\d,]+ [1-9][\d,]* 6,583 offset 417, \S+, in charge `, text)
	require.NotContains(t, text, "card 4111")
}
