package bench

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"
)

// Report is the result of a run.
type Report struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Machine string    `json:"machine"`
	// Versions has this program's, and what each provider says of itself.
	Versions map[string]string `json:"versions"`
	// Isolation is the one that was asked for. Emulated says that its microVMs ran without KVM.
	Isolation string `json:"isolation,omitempty"`
	Emulated  bool   `json:"emulated,omitempty"`
	// R is the median time of `runc run` in milliseconds, or zero if it could not be measured.
	R        float64   `json:"r_ms,omitempty"`
	Series   []*Series `json:"series"`
	Verdicts []Verdict `json:"verdicts,omitempty"`
	// Comparisons are of series whose samples were taken in turns.
	Comparisons []Comparison `json:"comparisons,omitempty"`
	// NotMeasured says what is missing from Series, and why.
	NotMeasured []string `json:"not_measured"`
}

func describeMachine() string {
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	_, model, _ := strings.Cut(string(cpus), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return fmt.Sprintf("%d CPUs (%s), %s/%s %s", runtime.NumCPU(), model, runtime.GOOS, runtime.GOARCH, strings.TrimSpace(string(kernel)))
}

// Errors counts the failed samples.
func (r *Report) Errors() (count int) {
	for _, s := range r.Series {
		count += len(s.Errors)
	}
	return count
}

// Table returns a header, and a row for each series.
func (r *Report) Table() [][]any {
	rows := [][]any{{"", "unit", "n", "errors", "min", "p50", "p90", "p95", "p99", "max", "mean", "spread", "p50/R", "mean/R", "max/R"}}
	for _, s := range r.Series {
		row := []any{s.title(), s.Unit, len(s.Samples), len(s.Errors)}
		values := []float64{s.Stats.Min, s.Stats.P50, s.Stats.P90, s.Stats.P95, s.Stats.P99, s.Stats.Max, s.Stats.Mean, s.Stats.Spread}
		if s.Unit == milliseconds && r.R > 0 {
			values = append(values, s.Stats.P50/r.R, s.Stats.Mean/r.R, s.Stats.Max/r.R)
		}
		for _, value := range values {
			row = append(row, fmt.Sprintf("%.2f", value))
		}
		for len(row) < len(rows[0]) {
			row = append(row, "-")
		}
		rows = append(rows, row)
	}
	return rows
}

// Notes returns what the table does not say.
func (r *Report) Notes() string {
	notes := "\nOn " + r.Machine + ".\n"
	if r.Emulated {
		notes += "The microVMs were emulated, so this says nothing of their speed under KVM.\n"
	}
	if r.R > 0 {
		notes += fmt.Sprintf("R = %.2f ms.\n", r.R)
	}
	for _, c := range r.Comparisons {
		notes += c.String() + "\n"
	}
	for _, v := range r.Verdicts {
		outcome := "FAIL"
		if v.Passed {
			outcome = "Pass"
		}
		notes += fmt.Sprintf("%s: %s (%s)\n", outcome, v.Series, v.Why)
	}
	for _, missing := range r.NotMeasured {
		notes += "Not measured: " + missing + "\n"
	}
	for _, s := range r.Series {
		if len(s.Errors) > 0 {
			notes += fmt.Sprintf("First error of %q: %s\n", s.title(), s.Errors[0])
		}
	}
	return notes
}
