// Package chans holds the channel helpers that several packages need.
package chans

// Closed reports whether a channel that is only ever closed, and never sent on, has been closed. It does not wait.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Receive takes the next value, and reports false if the channel is closed, or if done is while it waits.
func Receive[T any](values <-chan T, done <-chan struct{}) (v T, ok bool) {
	select {
	case v, ok = <-values:
	default: // a select that can block costs twice as much
		select {
		case v, ok = <-values:
		case <-done:
		}
	}
	return v, ok
}
