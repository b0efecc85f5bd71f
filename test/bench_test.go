package test

import (
	"encoding/json"
	"fmt"
	"testing"

	"ramet/internal/app/bench"
)

// benchWork runs one scenario of programs' work. It returns the number of samples by series, and the series that were judged.
func (s *testServer) benchWork(arguments string) (samples map[string]int, judged []string) {
	var report bench.Report
	output := s.script("/", "ramet bench --json --scale 0.02 --settle 0 "+arguments+" 2>/dev/null")
	must(s.t, json.Unmarshal([]byte(output), &report))
	equal(s.t, report.NotMeasured, []string{})
	samples = make(map[string]int)
	for _, series := range report.Series {
		samples[series.Name] = len(series.Samples)
	}
	for _, verdict := range report.Verdicts {
		judged = append(judged, verdict.Series)
	}
	return samples, judged
}

func TestBenchKeepsTheSidesApart(t *testing.T) {
	s := startServer(t)
	samples, judged := s.benchWork("--sides host,sandbox --turns 2 processes")
	equal(t, samples, map[string]int{
		"start 4 processes (host)":              2,
		"start 4 processes, CPU time (host)":    2,
		"start 4 processes (sandbox)":           2,
		"start 4 processes, CPU time (sandbox)": 2,
	})
	equal(t, judged, []string{"start 4 processes (sandbox)"})
	if !soaking {
		return
	}
	for _, scenario := range []string{"install", "pytest", "make", "pgbench-read", "pgbench"} {
		samples, _ := s.benchWork(fmt.Sprintf("--sides host,sandbox --projects %s/real-projects %s", tools, scenario))
		equal(t, len(samples), 4)
	}
}
