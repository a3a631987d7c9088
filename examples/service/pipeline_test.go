package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/streamtest"
)

// inMemory calls a handler with no network, which synctest's clock could not see through.
type inMemory struct{ http.Handler }

func (h inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w.Result(), nil
}

func clientOf(api http.Handler) client {
	return client{&http.Client{Transport: inMemory{api}}, "/charges"}
}

func TestBillingRetriesInOrderAndSetsBadOrdersAside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := streamtest.NewSource(
			&kgo.Record{Value: []byte(`{"id": 7, "customer": "a", "cents": 100}`)}, // turned away twice
			&kgo.Record{Value: []byte(`{"id": 8, "customer": "a", "cents": 200}`)},
			&kgo.Record{Value: []byte(`{"id": 9, "customer": "b", "cents": 300}`)},
			&kgo.Record{Value: []byte(`{"id": 10, "customer": "b", "cents": 0}`)}, // refused
		)
		var receipts streamtest.Collector[receipt]
		var failures streamtest.Collector[*stream.Failure]

		p := billing(in.Stream(), clientOf(newFlakyAPI()), receipts.Sink(), failures.Sink())
		require.NoError(t, p.Run(t.Context()))

		require.Equal(t, []receipt{{9, 300}, {7, 100}, {8, 200}}, receipts.Values())
		require.Len(t, failures.Values(), 1)
		require.ErrorContains(t, failures.Values()[0], "offset 3: the payment API answered 422")
		require.NotContains(t, in.Outcomes(), streamtest.Unfinished)
	})
}

func TestBillingStopsRatherThanBlameOrdersForAWrongAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := streamtest.NewSource(&kgo.Record{Value: []byte(`{"id": 1, "customer": "a", "cents": 100}`)})
		p := billing(in.Stream(), clientOf(http.NotFoundHandler()), stream.Discard[receipt](), stream.Ignore(nil))
		require.ErrorContains(t, p.Run(t.Context()), "404")
		require.Equal(t, []streamtest.Outcome{streamtest.Nacked}, in.Outcomes())
	})
}
