package snapshot

import "encoding/json"

// Version returns the snapshot's own format, which may be older than the newest that this build reads.
func (s *Stored) Version() int {
	var e envelope
	_ = json.Unmarshal(s.description, &e) // Get has decoded it.
	return e.Version
}
