package bench

import (
	"strings"
	"testing"
)

func TestContrast(t *testing.T) {
	r := &run{report: &Report{}}
	series := func(samples ...float64) *Series { return &Series{Unit: milliseconds, Samples: samples} }
	r.contrast("slower", series(3, 3, 9), series(1, 2, 3))
	r.contrast("from nothing", series(4), series(0))
	r.contrast("unsampled", series(), series(1))
	r.contrast("failed", &Series{Samples: []float64{0}, Errors: []string{"refused"}}, series(1))
	want := `slower: p50 3.00 against 2.00 ms (+1.00, 1.500x); mean 5.00 against 2.00 ms (+3.00, 2.500x)
from nothing: p50 4.00 against 0.00 ms (+4.00); mean 4.00 against 0.00 ms (+4.00)
Not measured: failed: a sample has failed
`
	if notes := r.report.Notes(); !strings.HasSuffix(notes, ".\n"+want) {
		t.Errorf("the notes are:\n%s", notes)
	}
}
