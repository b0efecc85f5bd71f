package fleet

import (
	"slices"
	"time"

	"ramet/internal/sandbox"
)

// Member is what is known of a node.
type Member struct {
	Name     string
	Address  string
	JoinedAt time.Time
	// SeenAt is when the Member was read from the database, by this host's clock.
	SeenAt time.Time
	// Silent is how long before SeenAt the node last renewed its lease.
	Silent   time.Duration
	Lease    time.Duration
	Lost     bool
	Draining bool
	Load     Load
	// Revision changes whenever the Profile does.
	Revision int64
	Profile  Profile
}

// IsUp reports whether the node is likely to answer.
func (m *Member) IsUp() bool {
	return !m.Lost && !m.Load.Stopped && m.Silent < max(4*renewalInterval(m.Lease), time.Second)
}

// Load is what a node reports with each renewal of its lease.
type Load struct {
	sandbox.Capacity
	// Leaving is set by a server that migrates its sandboxes before it ends.
	Leaving bool `json:"leaving,omitempty"`
	// Stopped is set by a server as it ends.
	Stopped bool `json:"stopped,omitempty"`
	// Requests has the rates of requests of the projects that have a limit.
	Requests map[string]float64 `json:"requests,omitempty"`
}

// Profile is what a node reports only when it changes.
type Profile struct {
	Runtime     string   `json:"runtime"`
	Price       float64  `json:"price,omitempty"`
	Isolations  []string `json:"isolations"`
	CPUFeatures []string `json:"cpu_features"`
	// SnapshotFormat is the newest format that the node reads. A node that does not say reads only the first.
	SnapshotFormat int `json:"snapshot_format,omitempty"`
	// Holds has the node's built-in templates and its most recent images and snapshots, each by HoldKey. It is sorted.
	Holds []string `json:"holds"`
}

// HoldKey shortens the name of a template, an image or a snapshot for Profile.Holds.
func HoldKey(name string) string { return name[:min(len(name), 32)] }

// Has reports whether the node holds a template, an image or a snapshot.
func (p *Profile) Has(name string) bool {
	_, found := slices.BinarySearch(p.Holds, HoldKey(name))
	return found
}

// Reads returns the newest format of snapshots that the node reads.
func (p *Profile) Reads() int { return max(p.SnapshotFormat, 1) }
