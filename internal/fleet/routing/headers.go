package routing

// The headers between clients, edges and regions.
const (
	// RegionHeader pins a request to a region. In an answer it names the region that has served the request.
	RegionHeader = "Ramet-Region"
	// AttemptHeader marks a create that the edge may withdraw.
	AttemptHeader = "Ramet-Attempt"
	// QueueHeader shortens such a create's wait for room.
	QueueHeader = "Ramet-Queue-Timeout"
	// ProbeHeader asks a region only whether one of E2B's signed URLs is for a sandbox there.
	ProbeHeader = "Ramet-Probe"
)
