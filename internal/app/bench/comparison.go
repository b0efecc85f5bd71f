package bench

import "fmt"

// Comparison sets a series against its control.
type Comparison struct {
	Name string `json:"name"`
	Unit string `json:"unit"`
	P50  Gap    `json:"p50"`
	Mean Gap    `json:"mean"`
}

// Gap is one statistic of both series.
type Gap struct {
	Subject    float64 `json:"subject"`
	Control    float64 `json:"control"`
	Difference float64 `json:"difference"`
	// Ratio is left out if Control is zero.
	Ratio float64 `json:"ratio,omitempty"`
}

func gapOf(subject, control float64) Gap {
	gap := Gap{Subject: subject, Control: control, Difference: subject - control}
	if control != 0 {
		gap.Ratio = subject / control
	}
	return gap
}

func (g Gap) text(unit string) string {
	text := fmt.Sprintf("%.2f against %.2f %s (%+.2f", g.Subject, g.Control, unit, g.Difference)
	if g.Control != 0 {
		text += fmt.Sprintf(", %.3fx", g.Ratio)
	}
	return text + ")"
}

func (c Comparison) String() string {
	return fmt.Sprintf("%s: p50 %s; mean %s", c.Name, c.P50.text(c.Unit), c.Mean.text(c.Unit))
}

// contrast reports two finished series side by side, unless a sample has failed: a quick failure would look like a good ratio.
func (r *run) contrast(name string, subject, control *Series) {
	if len(subject.Errors)+len(control.Errors) > 0 {
		r.notMeasured(name, "a sample has failed")
		return
	}
	if len(subject.Samples) == 0 || len(control.Samples) == 0 {
		return
	}
	ofSubject := summarize(subject.Samples)
	ofControl := summarize(control.Samples)
	r.report.Comparisons = append(r.report.Comparisons, Comparison{
		Name: name, Unit: subject.Unit, P50: gapOf(ofSubject.P50, ofControl.P50), Mean: gapOf(ofSubject.Mean, ofControl.Mean),
	})
}
