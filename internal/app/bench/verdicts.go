package bench

import "fmt"

// Verdict says whether a series has met its target, or whether one step of a ramp has passed.
type Verdict struct {
	Series string `json:"series"`
	Passed bool   `json:"passed"`
	Why    string `json:"why"`
}

// A bound is the target for a ratio.
type bound struct {
	limit     float64
	isMinimum bool
}

func atMost(limit float64) bound  { return bound{limit: limit} }
func atLeast(limit float64) bound { return bound{limit: limit, isMinimum: true} }

func (b bound) holds(ratio float64) bool {
	if b.isMinimum {
		return ratio >= b.limit
	}
	return ratio <= b.limit
}

func (b bound) String() string {
	if b.isMinimum {
		return fmt.Sprintf("at least %g", b.limit)
	}
	return fmt.Sprintf("at most %g", b.limit)
}

// judgeRatio sets the median of a finished series against that of its control.
func (r *run) judgeRatio(subject, control *Series, target bound) {
	if len(control.Errors) > 0 {
		return
	}
	r.judge(subject, summarize(control.Samples).P50, "times the control", target)
}

// judgeInR sets the median of a finished series against R. The targets are for gVisor, so a run with microVMs has no verdict.
func (r *run) judgeInR(subject *Series, limit float64) {
	if r.options.Isolation == microVM {
		return
	}
	r.judge(subject, r.report.R, "R", atMost(limit))
}

// judge gives no verdict if either side is unmeasured. A failed sample misses the target, however quick it was.
func (r *run) judge(subject *Series, control float64, unit string, target bound) {
	if control == 0 || len(subject.Samples) == 0 {
		return
	}
	ratio := summarize(subject.Samples).P50 / control
	verdict := Verdict{
		Series: subject.title(),
		Passed: target.holds(ratio),
		Why:    fmt.Sprintf("%.2f %s, and the target is %v", ratio, unit, target),
	}
	if len(subject.Errors) > 0 {
		verdict.Passed = false
		verdict.Why = "a sample has failed"
	}
	r.report.Verdicts = append(r.report.Verdicts, verdict)
}
