// Relay copies each record's key, value and headers from one topic to another. It is the worker process that crash
// tests and benchmarks drive from outside: a thin program on the public API, with the library's defaults.
//
// It exits 0 after SIGTERM or completion, and 1 with the error on standard error. Run it with -h for its flags.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/weir/weir/health"
	"github.com/weir/weir/stream"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "relay:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	f, err := parseFlags(args)
	if err != nil || f == nil {
		return err
	}
	p := f.pipeline()
	if f.listen != "" {
		listener, err := net.Listen("tcp", f.listen)
		if err != nil {
			return err
		}
		server := &http.Server{Handler: health.Handler(p), ReadHeaderTimeout: 5 * time.Second}
		go server.Serve(listener) //nolint:errcheck // it ends with Close
		defer server.Close()
	}
	if err := p.Run(ctx); ctx.Err() == nil || !errors.Is(err, stream.ErrIncomplete) {
		return err
	}
	return nil
}
