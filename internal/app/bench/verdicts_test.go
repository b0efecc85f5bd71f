package bench

import (
	"strings"
	"testing"
)

func TestVerdicts(t *testing.T) {
	r := &run{report: &Report{R: 40}}
	series := func(name string, samples ...float64) *Series { return &Series{Name: name, Samples: samples} }
	control := series("control", 1, 2, 30)
	r.judgeRatio(series("at the limit", 8), control, atMost(4))
	r.judgeRatio(series("slow", 9), control, atMost(4))
	r.judgeRatio(series("a low rate", 0.2), control, atLeast(0.15))
	r.judgeRatio(series("without a control", 1), series("unsampled"), atMost(4))
	r.judgeRatio(&Series{Name: "quick to fail", Samples: []float64{0}, Errors: []string{"refused"}}, control, atMost(4))
	r.judgeInR(series("a cycle", 8, 8, 100), 0.25)
	want := `R = 40.00 ms.
Pass: at the limit (4.00 times the control, and the target is at most 4)
FAIL: slow (4.50 times the control, and the target is at most 4)
FAIL: a low rate (0.10 times the control, and the target is at least 0.15)
FAIL: quick to fail (a sample has failed)
Pass: a cycle (0.20 R, and the target is at most 0.25)
`
	if notes := r.report.Notes(); !strings.HasSuffix(notes, want) {
		t.Errorf("the notes are:\n%s", notes)
	}
}
