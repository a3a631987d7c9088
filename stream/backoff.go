package stream

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"time"
)

// A Backoff says how often, and how far apart, to try a call. The delay doubles from Min up to Max, and a random part
// of up to a quarter is taken off, so that calls which failed together do not return together.
type Backoff struct {
	// Attempts counts the first too. It must be at least 1.
	Attempts int
	// Min defaults to 100 ms, or Max if that is less. Max defaults to 10 s, or Min if that is more.
	Min, Max time.Duration
}

func (b Backoff) withDefaults() Backoff {
	if b.Min == 0 {
		b.Min = min(100*time.Millisecond, cmp.Or(b.Max, time.Second))
	}
	b.Max = cmp.Or(b.Max, max(b.Min, 10*time.Second))
	return b
}

// delay returns the wait after the given number of failed attempts.
func (b Backoff) delay(attempts int) time.Duration {
	d := b.Max
	if b.Min <= b.Max>>(attempts-1) {
		d = b.Min << (attempts - 1)
	}
	return d - rand.N(d/4+1)
}

// Retry tries a failed call again, unless its error is [Permanent]. In a concurrent stage a value in backoff holds no
// worker, and later values of its key wait behind it. In other stages all later values do.
func Retry(b Backoff) Option {
	full := b.withDefaults()
	return option(oneStage, func(s *settings) { s.backoff = full }, full.Attempts > 0 && full.Min > 0 && full.Min <= full.Max,
		"Retry is %+v; Attempts must be at least 1, and Min from 0 to Max", b)
}

// OutageAfter keeps an outage downstream from emptying a topic into the failure policy. Once this many records in a
// row have used up their attempts at one stage on errors that are not [Permanent], further ones are held and retried;
// meanwhile intake pauses and readiness fails. The first call that succeeds ends it. The default is 10, and 0 turns
// it off.
func OutageAfter(records int) Option {
	return option(anyStage, func(s *settings) { s.outageAfter = records }, records >= 0,
		"OutageAfter is %d; it must be above 0, or 0 for never", records)
}

// Permanent marks an error as the record's own, which no retry can mend. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// IsPermanent reports whether err, or an error that it wraps, was marked by [Permanent].
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanentError](err)
	return ok
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Unavailable marks an error as an outage of something that the call needs, and not the record's fault. The call is
// tried again for as long as that lasts, with or without [Retry]. It returns nil for nil.
func Unavailable(err error) error {
	if err == nil {
		return nil
	}
	return unavailableError{err}
}

type unavailableError struct{ error }

func (e unavailableError) Unwrap() error { return e.error }

// Fatal marks an error that must stop the pipeline, whatever the retries and the policy. It returns nil for nil.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return fatalError{err}
}

type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// RetryAfter asks for the next attempt, if there is one, to wait d in place of the backoff. It returns nil for nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return delayedError{err, d}
}

// RetryDelay returns the delay that err, or an error that it wraps, asks for through [RetryAfter].
func RetryDelay(err error) (d time.Duration, asked bool) {
	delayed, asked := errors.AsType[delayedError](err)
	return delayed.delay, asked
}

type delayedError struct {
	error
	delay time.Duration
}

func (e delayedError) Unwrap() error { return e.error }
