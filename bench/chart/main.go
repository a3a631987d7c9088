// Chart draws docs/performance.svg from the benchmarks' output.
//
//	go test -C bench -bench . | go run -C bench ./chart > docs/performance.svg
package main

import (
	"bufio"
	"cmp"
	"fmt"
	"html"
	"log"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type panel struct {
	benchmark, unit, title string
	bars                   []bar
}

type bar struct {
	name  string
	value float64
}

var line = regexp.MustCompile(`^Benchmark(\w+)/([^/\s]+?)(?:-\d+)?\s`)

func main() {
	panels := []*panel{
		{benchmark: "ConsumePeers", unit: "cpu-ns/op", title: "Consume and commit: CPU ns for each record"},
		{benchmark: "MapFilterMapSum", unit: "ns/op", title: "Map, filter, map, sum in memory: ns for each item"},
		{benchmark: "OrderedMap", unit: "ns/op", title: "Ordered map, 8 workers: ns for each item"},
		{benchmark: "BatchOf100", unit: "ns/op", title: "Batches of 100: ns for each item"},
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		match, fields := line.FindStringSubmatch(lines.Text()), strings.Fields(lines.Text())
		for _, p := range panels {
			if i := slices.Index(fields, p.unit); match != nil && match[1] == p.benchmark && i > 0 {
				value, err := strconv.ParseFloat(fields[i-1], 64)
				if err != nil {
					log.Fatal(err)
				}
				p.bars = slices.DeleteFunc(p.bars, func(b bar) bool { return b.name == match[2] }) // a later run counts
				p.bars = append(p.bars, bar{match[2], value})
			}
		}
	}
	var body strings.Builder
	y := 8
	for _, p := range panels {
		if len(p.bars) == 0 {
			log.Fatalf("the input has no results of Benchmark%s", p.benchmark)
		}
		y = p.draw(&body, y)
	}
	fmt.Printf(`<svg xmlns="http://www.w3.org/2000/svg" width="640" height="%d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, y, &body)
}

// draw writes the panel from the height y down, shortest bar first, and returns where it ends.
func (p *panel) draw(out *strings.Builder, y int) int {
	slices.SortFunc(p.bars, func(a, b bar) int { return cmp.Compare(a.value, b.value) })
	fmt.Fprintf(out, "<text x=\"12\" y=\"%d\" font-weight=\"bold\">%s</text>\n", y+16, p.title)
	y += 26
	for _, b := range p.bars {
		width, colour := 470*b.value/p.bars[len(p.bars)-1].value, "#b4bcc4"
		if b.name == "weir" {
			colour = "#1565c0"
		}
		fmt.Fprintf(out, "<text x=\"90\" y=\"%d\" text-anchor=\"end\">%s</text><rect x=\"98\" y=\"%d\" width=\"%.1f\" height=\"16\" fill=\"%s\"/><text x=\"%.1f\" y=\"%[1]d\">%.0[7]f</text>\n",
			y+13, html.EscapeString(b.name), y, width, colour, width+104, b.value)
		y += 21
	}
	return y + 12
}
