package ack

// Issue is like [Tracker.Track] for a queue, which keeps no position and may deliver a record again within one epoch.
// The source asks each handle for its [Handle.Result].
func (e *Epoch) Issue(topic string, partition int32, offsets []int64, payload Payload) *Block {
	t := &Tracker{epoch: e, topic: topic, partition: partition}
	t.runs.prev, t.runs.next = &t.runs, &t.runs
	return t.Track(offsets, payload)
}

// Result reports whether h has settled and, if so, whether by an ack.
func (h *Handle) Result() (settled, wasAcked bool) {
	if h == nil {
		return false, false
	}
	state := h.state()
	return state >= acked, state == acked
}

// Withdraw takes a record out of the join or fork that it has passed into: it is no longer live, so a failure policy
// passes over it. It still gets their outcome, which its source must disregard.
func (h *Handle) Withdraw() {
	if h != nil {
		h.move(passed, passed, unfinished)
	}
}
