package bench

import (
	_ "embed" // for the page
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"
)

//go:embed report.html
var reportPage string

// chart has the series of one name, each as the share of its samples that are at most a value. Those are on a log scale, unless one is not positive.
type chart struct {
	Name, Unit string
	Curves     []curve
	Ticks      []tick
}

type curve struct {
	*Series
	Color, Points string
}

type tick struct {
	X     float64
	Label string
}

// The colours stay apart for those who confuse red and green.
var colors = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777"}

const chartWidth, chartHeight = 560, 120

func (c *chart) draw() {
	low, high := math.Inf(1), math.Inf(-1)
	for _, curve := range c.Curves {
		low, high = min(low, curve.Stats.Min), max(high, curve.Stats.Max)
	}
	to, from := math.Log, math.Exp
	if low <= 0 {
		to, from = func(x float64) float64 { return x }, func(x float64) float64 { return x }
	}
	margin := max(to(high)-to(low), 0.2) / 10
	left, span := to(low)-margin, to(high)-to(low)+2*margin
	for i := range 5 {
		c.Ticks = append(c.Ticks, tick{chartWidth * float64(i) / 4, fmt.Sprintf("%.4g", from(left+span*float64(i)/4))})
	}
	for i := range c.Curves {
		var points strings.Builder
		samples := slices.Sorted(slices.Values(c.Curves[i].Samples))
		for rank, value := range samples {
			x, step := chartWidth*(to(value)-left)/span, chartHeight/float64(len(samples))
			fmt.Fprintf(&points, "%.1f,%.1f %.1f,%.1f ", x, chartHeight-step*float64(rank), x, chartHeight-step*float64(rank+1))
		}
		c.Curves[i].Points = points.String()
	}
}

// WriteHTML writes one page, which needs no script and no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	var charts []*chart
	var providers []string
	for _, s := range r.Series {
		if !slices.Contains(providers, s.Provider) {
			providers = append(providers, s.Provider)
		}
		i := slices.IndexFunc(charts, func(c *chart) bool { return c.Name == s.Name })
		if i < 0 {
			i, charts = len(charts), append(charts, &chart{Name: s.Name, Unit: s.Unit})
		}
		charts[i].Curves = append(charts[i].Curves, curve{Series: s, Color: colors[slices.Index(providers, s.Provider)%len(colors)]})
	}
	for _, c := range charts {
		c.draw()
	}
	return template.Must(template.New("").Parse(reportPage)).Execute(w, struct {
		*Report
		Charts []*chart
	}{r, charts})
}
