// Package bench measures Weir beside a bare franz-go loop and its peers. It is a module of its own so that users do not
// inherit them. docs/performance.md has the method and the current figures.
//
//	go test -C bench -bench .
//
// The broker is kfake in a child process or, if WEIR_KAFKA lists brokers, a real one.
package bench
