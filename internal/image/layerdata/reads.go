package layerdata

import "sync"

const (
	// maxReportedReads bounds the work and the memory of one ReadReporter.
	maxReportedReads = 2048
	// Reads that begin and end in the same parts of this size count as one.
	reportedPartBytes = 32 << 10
)

// ReadReporter tells the fetcher what one sandbox reads of its image, whether or not the data is present.
// The fetcher sees only misses otherwise, and would learn nothing for other nodes from a node that has the data.
type ReadReporter struct {
	mu sync.Mutex
	// reported is nil once the reporter has stopped.
	reported map[reportedRead]bool
}

type reportedRead struct {
	layer       *Layer
	first, last int64
}

// NewReadReporter returns a reporter for all the layers of an image.
func NewReadReporter() *ReadReporter { return &ReadReporter{reported: make(map[reportedRead]bool)} }

// ReportRead never waits. It does nothing unless the layer has a Reporter.
func (l *Layer) ReportRead(offset, length int64) {
	r := l.Reporter
	if r == nil || length == 0 {
		return
	}
	start, end := blocksAround(offset, length)
	read := reportedRead{layer: l, first: start / reportedPartBytes, last: (end - 1) / reportedPartBytes}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reported == nil || r.reported[read] {
		return
	}
	r.reported[read] = true
	for ; start < end; start += MaxRequestLength {
		isSent := l.send(Request{Image: l.Image, Layer: l.Name, Offset: start, Length: min(end-start, MaxRequestLength)})
		if !isSent || len(r.reported) >= maxReportedReads { // A server without an object store has no fetcher.
			r.reported = nil
			return
		}
	}
}
