package main

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir/examples/internal/demo"
)

// A flakyAPI plays somebody else's payment API. It is slow, turns away the first calls for some orders, refuses free
// ones, and counts the charges that reach it out of their customer's order.
type flakyAPI struct {
	mu                        sync.Mutex
	calls                     map[int]int    // by order
	latest                    map[string]int // by customer
	charged, turnedAway, late int
}

func newFlakyAPI() *flakyAPI { return &flakyAPI{calls: map[int]int{}, latest: map[string]int{}} }

func (a *flakyAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var o demo.Order
	if err := json.NewDecoder(r.Body).Decode(&o); err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	time.Sleep(rand.N(40 * time.Millisecond))
	status := a.charge(o)
	if status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	if w.WriteHeader(status); status == http.StatusOK {
		_ = json.NewEncoder(w).Encode(receipt{Order: o.ID, Cents: o.Cents}) // a caller that has gone will try again
	}
}

func (a *flakyAPI) charge(o demo.Order) (status int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch a.calls[o.ID]++; {
	case o.Cents == 0:
		return http.StatusUnprocessableEntity
	case o.ID%7 == 0 && a.calls[o.ID] <= 2:
		a.turnedAway++
		return http.StatusServiceUnavailable
	case o.ID%97 == 0 && a.calls[o.ID] == 1:
		a.turnedAway++
		return http.StatusTooManyRequests
	case o.ID < a.latest[o.CustomerID]:
		a.late++
	}
	if o.ID != a.latest[o.CustomerID] {
		a.latest[o.CustomerID] = o.ID
		a.charged++
	}
	return http.StatusOK
}

func (a *flakyAPI) totals() (charged, turnedAway, late int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.charged, a.turnedAway, a.late
}
