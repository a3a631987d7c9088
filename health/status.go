package health

import (
	"crypto/rand"
	_ "embed"
	"html/template"
	"net/http"
	"slices"
	"sync"
	"time"
)

// rateWindow is how far back a rate reaches at most.
const rateWindow = 15 * time.Second

//go:embed status.html
var statusHTML string

// A statusPage works out rates from the snapshots that it took for earlier requests, so it needs no goroutine.
type statusPage struct {
	pipelines []Reporter
	template  *template.Template

	mu      sync.Mutex
	history []sample // at most one a second, oldest first
}

// A sample is the stages of each pipeline at one time.
type sample struct {
	at     time.Time
	stages [][]Stage
}

func newStatusPage(pipelines []Reporter) *statusPage {
	functions := template.FuncMap{"number": number, "duration": duration}
	return &statusPage{pipelines: pipelines, template: template.Must(template.New("status").Funcs(functions).Parse(statusHTML))}
}

func (p *statusPage) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the status page is read-only", http.StatusMethodNotAllowed)
		return
	}
	view := p.view(r.URL.Query().Has("all"))
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Security-Policy",
		"default-src 'none'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-"+view.Nonce+"'")
	_ = p.template.Execute(w, view) // a reader who has hung up needs no answer
}

func (p *statusPage) view(all bool) pageView {
	now := sample{at: time.Now()}
	var snapshots []Snapshot
	for _, pipeline := range p.pipelines {
		s := pipeline.Snapshot()
		snapshots, now.stages = append(snapshots, s), append(now.stages, s.Stages)
	}
	view := pageView{Nonce: rand.Text(), Time: now.at.UTC().Format("2006-01-02 15:04:05 UTC")}
	before := p.remember(now)
	for i, s := range snapshots {
		v := newPipelineView(s, all)
		v.setStages(before.stages[i], now.at.Sub(before.at))
		view.Pipelines = append(view.Pipelines, v)
	}
	return view
}

// remember keeps a sample, and returns the oldest within the window, which may be that one.
func (p *statusPage) remember(now sample) sample {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.history = slices.DeleteFunc(p.history, func(s sample) bool { return now.at.Sub(s.at) > rateWindow })
	if n := len(p.history); n == 0 || now.at.Sub(p.history[n-1].at) >= time.Second {
		p.history = append(p.history, now)
	}
	return p.history[0]
}
