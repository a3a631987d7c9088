package source

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafka"
)

const (
	// smallReply is the size up to which the reply to a fetch may well be empty, and is decoded at once if it is not.
	smallReply = 1024
	// fetchLimit is how long a leaving member waits for a fetch, beyond the time that the broker may hold it.
	fetchLimit = 3 * time.Second
	// A leaving member must see no fetch at this many looks in a row; at more if it may be connecting for its first.
	quietLooks, firstQuietLooks = 4, 12
)

// OnFetchRecordBuffered implements kgo.HookFetchRecordBuffered. Records are taken from here, not from the poll's
// result, because a poll can start one more fetch as it returns, and a cancelled poll leaves its fetch running. What
// those bring is locked too, and would wait unseen until its lock ran out.
func (m *member) OnFetchRecordBuffered(r *kgo.Record) {
	if m.fetching.Load() {
		m.fetching.Store(false)
	}
	m.mu.Lock()
	m.arrived = append(m.arrived, r)
	m.mu.Unlock()
}

// OnBrokerWrite implements kgo.HookBrokerWrite.
func (m *member) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if kmsg.Key(key) == kmsg.ShareFetch {
		m.fetching.Store(err == nil)
	}
}

// OnBrokerRead implements kgo.HookBrokerRead. A client fetches only once the group has given it partitions.
func (m *member) OnBrokerRead(_ kgo.BrokerMetadata, key int16, size int, _, _ time.Duration, err error) {
	if kmsg.Key(key) != kmsg.ShareFetch {
		return
	}
	m.fetching.Store(err == nil && size > smallReply)
	if err == nil && !m.joined.Swap(true) {
		m.queue.joined.Store(true)
		m.queue.clearCondition("group")
	}
}

// awaitFetch gives a fetch that is under way the time to be answered and decoded. franz-go has no call for that, and
// would release the records on Close.
func (m *member) awaitFetch() {
	limit := time.Now().Add(kafka.Setting[time.Duration](m.queue.settings, "FetchMaxWait") + fetchLimit)
	looks := quietLooks
	if !m.joined.Load() {
		looks = firstQuietLooks
	}
	for quiet := 0; quiet < looks && time.Now().Before(limit) && m.queue.lastChance.Err() == nil; {
		time.Sleep(reviewInterval)
		quiet++
		if m.fetching.Load() {
			quiet = 0
		}
		if m.review(false) {
			m.flush()
		}
	}
}

func (m *member) takeArrived() (records []*kgo.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.arrived) > 0 {
		records, m.arrived = m.arrived, make([]*kgo.Record, 0, len(m.arrived))
	}
	return records
}
