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

// chart has the series of one name. Each is drawn as the share of its samples that are at most a value.
// The values are on a logarithmic scale, unless one of them is not positive.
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
	low := math.Inf(1)
	high := math.Inf(-1)
	for _, curve := range c.Curves {
		low = min(low, curve.Stats.Min)
		high = max(high, curve.Stats.Max)
	}
	toScale, fromScale := math.Log, math.Exp
	if low <= 0 {
		linear := func(x float64) float64 { return x }
		toScale, fromScale = linear, linear
	}
	margin := max(toScale(high)-toScale(low), 0.2) / 10
	left := toScale(low) - margin
	span := toScale(high) - toScale(low) + 2*margin

	for i := range 5 {
		share := float64(i) / 4
		c.Ticks = append(c.Ticks, tick{X: chartWidth * share, Label: fmt.Sprintf("%.4g", fromScale(left+span*share))})
	}
	for i := range c.Curves {
		samples := slices.Sorted(slices.Values(c.Curves[i].Samples))
		step := chartHeight / float64(len(samples))
		var points strings.Builder
		for rank, value := range samples {
			x := chartWidth * (toScale(value) - left) / span
			fmt.Fprintf(&points, "%.1f,%.1f %.1f,%.1f ", x, chartHeight-step*float64(rank), x, chartHeight-step*float64(rank+1))
		}
		c.Curves[i].Points = points.String()
	}
}

// charts returns a chart for each name of a series. A provider has the same colour in all charts.
func (r *Report) charts() []*chart {
	var charts []*chart
	chartOf := make(map[string]*chart)
	colorOf := make(map[string]string)
	for _, s := range r.Series {
		if colorOf[s.Provider] == "" {
			colorOf[s.Provider] = colors[len(colorOf)%len(colors)]
		}
		c := chartOf[s.Name]
		if c == nil {
			c = &chart{Name: s.Name, Unit: s.Unit}
			chartOf[s.Name] = c
			charts = append(charts, c)
		}
		c.Curves = append(c.Curves, curve{Series: s, Color: colorOf[s.Provider]})
	}
	for _, c := range charts {
		c.draw()
	}
	return charts
}

// WriteHTML writes one page, which needs no script and no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("").Parse(reportPage)
	if err != nil {
		return err
	}
	return page.Execute(w, struct {
		*Report
		Charts []*chart
	}{r, r.charts()})
}
