package traffic

import (
	"cmp"

	"ramet/internal/sys/errdefs"
)

// The connections that a sandbox may have open unless the operator says otherwise, and the most that can be allowed.
const (
	DefaultConnections = 512
	MaxConnections     = 4096
	// MaxKiBPerSecond is past any network.
	MaxKiBPerSecond = 1 << 27
)

// Limits bound one sandbox's traffic. A zero field sets none.
type Limits struct {
	// KiBPerSecond holds for each direction.
	KiBPerSecond int `json:"max_kib_per_second,omitempty"`
	Connections  int `json:"max_connections,omitempty"`
}

// Check names a field that is out of range, after prefix.
func (l Limits) Check(prefix string) error {
	if l.KiBPerSecond < 0 || l.KiBPerSecond > MaxKiBPerSecond {
		return errdefs.Field(prefix+"max_kib_per_second", "must be from 1 to %d", MaxKiBPerSecond)
	}
	if l.Connections < 0 || l.Connections > MaxConnections {
		return errdefs.Field(prefix+"max_connections", "must be from 1 to %d", MaxConnections)
	}
	return nil
}

// Under returns the limits as a ceiling narrows them.
func (l Limits) Under(ceiling Limits) Limits {
	return Limits{
		KiBPerSecond: lowerLimit(l.KiBPerSecond, ceiling.KiBPerSecond),
		Connections:  lowerLimit(l.Connections, ceiling.Connections),
	}
}

// lowerLimit takes zero for no limit.
func lowerLimit(a, b int) int {
	if a == 0 || b == 0 {
		return cmp.Or(a, b)
	}
	return min(a, b)
}
