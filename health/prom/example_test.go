package prom_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir/health"
	"github.com/weir/weir/health/prom"
	"github.com/weir/weir/stream"
)

func ExampleNewCollector() {
	p := stream.To(stream.FromSlice([]int{1, 2, 3}), stream.Discard[int](), stream.Name("billing"))

	registry := prometheus.NewRegistry()
	registry.MustRegister(prom.NewCollector(p))
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/", health.Handler(p)) // /livez /readyz /startupz /statusz

	if err := p.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(w.Body.String()) {
		if strings.HasPrefix(line, "weir_stage_calls_total") {
			fmt.Print(line)
		}
	}
	// Output: weir_stage_calls_total{pipeline="billing",stage="slice"} 3
}
