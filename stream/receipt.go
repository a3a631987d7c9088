package stream

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/ack"
)

// A receipt stands for a message until it is settled. It lets only the first settle count, and shows the watchdog what
// user code holds.
type receipt[T any] struct {
	handle atomic.Pointer[ack.Handle]      // nil before it is issued, and claimed after it is settled
	ctx    atomic.Pointer[context.Context] // the interceptor's, if there is one
	parcel parcel[T]
	seen   *time.Time // when the watchdog first saw it
}

// Stand-ins for a receipt's handle.
var untracked, claimed = new(ack.Handle), new(ack.Handle)

func (r *receipt[T]) claim() (p parcel[T], ok bool) {
	if r.handle.Swap(claimed) == claimed {
		return p, false
	}
	p, r.parcel = r.parcel, p
	return p, true
}

// receipts come in pages, so that a message costs no allocation and takes no lock.
type receipts[T any] struct {
	blank []receipt[T] // what is left of the newest page
	mu    sync.Mutex
	pages []*page[T]
}

type page[T any] [64]receipt[T]

// issue is for one goroutine at a time.
func (rs *receipts[T]) issue(p parcel[T], h *ack.Handle) *receipt[T] {
	if len(rs.blank) == 0 {
		fresh := new(page[T])
		rs.blank = fresh[:]
		rs.mu.Lock()
		rs.pages = append(rs.pages, fresh)
		rs.mu.Unlock()
	}
	r := &rs.blank[0]
	if rs.blank, r.parcel = rs.blank[1:], p; h == nil {
		h = untracked
	}
	r.handle.Store(h)
	return r
}

// eachOpen calls fn with each unsettled receipt and the time since it was first seen, and drops finished pages.
func (rs *receipts[T]) eachOpen(now time.Time, fn func(*receipt[T], *ack.Handle, time.Duration)) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.pages = slices.DeleteFunc(rs.pages, func(p *page[T]) bool {
		finished := true
		for i := range p {
			r := &p[i]
			h := r.handle.Load()
			if finished = finished && h == claimed; h == claimed || h == nil {
				continue
			}
			if h == untracked {
				h = nil
			}
			if r.seen == nil {
				r.seen = &now
			}
			fn(r, h, now.Sub(*r.seen))
		}
		return finished
	})
}

// restartAge forgets the time that a message has waited to be taken.
func (rs *receipts[T]) restartAge(r *receipt[T]) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r.seen = nil
}
