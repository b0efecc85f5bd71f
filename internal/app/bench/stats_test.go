package bench

import "testing"

func TestSummarize(t *testing.T) {
	if got, want := summarize([]float64{9, 4, 2, 4, 5, 4, 7, 5}), (Stats{Min: 2, P50: 4, P90: 9, P95: 9, P99: 9, Max: 9, Mean: 5, Spread: 2}); got != want {
		t.Errorf("got %+v", got)
	}
	var upTo200 []float64
	for i := range 200 {
		upTo200 = append(upTo200, float64(200-i))
	}
	if got := summarize(upTo200); got.P50 != 100 || got.P90 != 180 || got.P95 != 190 || got.P99 != 198 || got.Max != 200 {
		t.Errorf("got %+v", got)
	}
}
