package health

import (
	"encoding/json"
	"net/http"
	"path"

	"github.com/weir/weir/ack"
)

var probes = map[string]Probe{"livez": Live, "readyz": Ready, "startupz": Started}

// Handler serves /livez, /readyz and /startupz for the pipelines, under any path prefix. It answers 200 if all pass
// and 503 if not, with a body in the MicroProfile Health shape and one check for each pipeline.
//
// At /statusz it serves a read-only page for people, with each pipeline's stages and partitions.
func Handler(pipelines ...Reporter) http.Handler {
	status := newStatusPage(pipelines)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) == "statusz" {
			status.ServeHTTP(w, r)
			return
		}
		probe, ok := probes[path.Base(r.URL.Path)]
		if !ok {
			http.NotFound(w, r)
			return
		}
		body, code := response{Status: "UP", Checks: []check{}}, http.StatusOK
		for _, pipeline := range pipelines {
			c := newCheck(probe, pipeline.Snapshot())
			if c.Status != "UP" {
				body.Status, code = c.Status, http.StatusServiceUnavailable
			}
			body.Checks = append(body.Checks, c)
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(body) // a prober that has hung up needs no answer
	})
}

type response struct {
	Status string  `json:"status"`
	Checks []check `json:"checks"`
}

type check struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	Data   data   `json:"data"`
}

// data is flat, as MicroProfile requires. It names the record at fault or, failing that, the oldest unsettled one.
type data struct {
	Phase    Phase  `json:"phase"`
	Reason   string `json:"reason,omitempty"`
	InFlight int    `json:"inFlight"`
	Stage    string `json:"stage,omitempty"`
	*ack.Origin
	AgeSeconds       float64 `json:"ageSeconds,omitempty"`
	OldestAgeSeconds float64 `json:"oldestAgeSeconds"`
}

func newCheck(probe Probe, s Snapshot) check {
	c := check{Name: s.Name, Status: "UP", Data: data{Phase: s.Phase, InFlight: s.InFlight}}
	if err := probe(s); err != nil {
		c.Status, c.Data.Reason = "DOWN", err.Error()
	}
	var origin ack.Origin
	if oldest, ok := s.Oldest(); ok {
		origin = ack.Origin{Topic: oldest.Topic, Partition: oldest.Partition, Offset: oldest.Oldest}
		c.Data.OldestAgeSeconds = oldest.OldestAge.Seconds()
	}
	switch {
	case s.Fault != nil:
		c.Data.Stage, origin = s.Fault.Stage, s.Fault.Origin
	case len(s.Overdue) > 0:
		c.Data.Stage, origin, c.Data.AgeSeconds = s.Overdue[0].Stage, s.Overdue[0].Origin, s.Overdue[0].Age.Seconds()
	}
	if origin != (ack.Origin{}) {
		c.Data.Origin = &origin
	}
	return c
}
