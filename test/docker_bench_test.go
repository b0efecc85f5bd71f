//go:build docker

package test

import (
	"encoding/json"
	"strings"
	"testing"

	"ramet/internal/app/bench"
)

func TestDockerBenchScenario(t *testing.T) {
	s := startDockerServer(t)
	output := s.script(tools, "ramet bench --json --scale 0.02 --settle 0 --stack-images stack/images.tar compose 2>/dev/null")
	var report bench.Report
	must(t, json.Unmarshal([]byte(output), &report))
	samples := make(map[string]int)
	for _, series := range report.Series {
		if name, found := strings.CutPrefix(series.Name, "compose: "); found {
			equal(t, series.Errors, []string{})
			samples[name] = len(series.Samples)
		}
	}
	equal(t, samples, map[string]int{
		"up --wait":                                    1,
		"the first fork, to its first answer":          1,
		"fork 1, to its first answer":                  1,
		"memory private to a copy":                     5,
		"fork 1 under write load, to its first answer": 1,
	})
	equal(t, len(report.Verdicts), 3)
}
