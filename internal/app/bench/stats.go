package bench

import (
	"math"
	"slices"
	"sync"
	"time"
)

// Series is every sample of one measurement, and their statistics.
type Series struct {
	Name string `json:"name"`
	// Provider is the name of the target, for a series of one of the methods.
	Provider string `json:"provider,omitempty"`
	Unit     string `json:"unit"`
	// Samples are in the order taken. A failed one counts with the time that it took to fail.
	Samples []float64 `json:"samples"`
	Errors  []string  `json:"errors"`
	Stats   Stats     `json:"stats"`

	mu sync.Mutex
}

// Stats summarises samples. Percentiles are by nearest rank, so each is a real sample.
type Stats struct {
	Min  float64 `json:"min"`
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P95  float64 `json:"p95"`
	P99  float64 `json:"p99"`
	Max  float64 `json:"max"`
	Mean float64 `json:"mean"`
	// Spread is the standard deviation.
	Spread float64 `json:"spread"`
}

// The units of series, and their sizes in bytes.
const (
	milliseconds = "ms"
	kibibytes    = "KiB"
	mebibytes    = "MiB"

	kibibyte = 1 << 10
	mebibyte = 1 << 20
)

func (s *Series) add(value float64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Samples = append(s.Samples, value)
	if err != nil {
		s.Errors = append(s.Errors, err.Error())
	}
}

func (s *Series) title() string {
	if s.Provider == "" {
		return s.Name
	}
	return s.Provider + ": " + s.Name
}

func since(start time.Time) float64 { return float64(time.Since(start)) / float64(time.Millisecond) }

// time takes one sample of f, and returns its error.
func (s *Series) time(f func() error) error {
	start := time.Now()
	err := f()
	s.add(since(start), err)
	return err
}

// sample is time for a caller that goes on after a failure. The series keeps the error.
func (s *Series) sample(f func() error) { _ = s.time(f) }

func summarize(samples []float64) Stats {
	if len(samples) == 0 {
		return Stats{}
	}
	sorted := slices.Sorted(slices.Values(samples))
	percentile := func(p int) float64 { return sorted[max(0, (p*len(sorted)+99)/100-1)] }
	stats := Stats{Min: sorted[0], P50: percentile(50), P90: percentile(90), P95: percentile(95), P99: percentile(99), Max: percentile(100)}
	for _, value := range sorted {
		stats.Mean += value / float64(len(sorted))
	}
	for _, value := range sorted {
		stats.Spread += (value - stats.Mean) * (value - stats.Mean) / float64(len(sorted))
	}
	stats.Spread = math.Sqrt(stats.Spread)
	return stats
}
