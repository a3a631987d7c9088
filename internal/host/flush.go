package host

import "sync"

// Flush makes stages emit what they hold, and hold nothing more, until end is called. It is a state because an event
// would overtake a slow call upstream, and the batch behind that call would fill again.
func (h *Host) Flush() (end func()) {
	h.flushes.Add(1)
	h.Nudge()
	return sync.OnceFunc(func() { h.flushes.Add(-1) })
}

// OnPressure registers a source's gauge: the records that it has in flight while it is short of budget, and else 0.
// The source calls Nudge when it runs short.
func (h *Host) OnPressure(gauge func() int) { h.gauges = append(h.gauges, gauge) }

// OnNudge registers a function that makes a stage ask MustEmit again. It must not block.
func (h *Host) OnNudge(wake func()) { h.holders = append(h.holders, wake) }

// Nudge makes the stages that hold records ask MustEmit again.
func (h *Host) Nudge() {
	for _, wake := range h.holders {
		wake()
	}
}

// MustEmit reports whether a stage that holds this many records must let go of them. Pressure alone is not enough:
// behind a slow stage the source is always short of budget, and every batch would be of one.
func (h *Host) MustEmit(held int) bool {
	if h.flushes.Load() > 0 {
		return true
	}
	for _, gauge := range h.gauges {
		if inFlight := gauge(); inFlight > 0 && 4*held >= inFlight {
			return true
		}
	}
	return false
}
