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
