// Package api holds what the front ends share: the services that they translate to, the identity of a caller, the
// declaration of a route, the audit of each request, and the handling of bodies and streams.
//
// Each protocol has a package below this one.
package api

import (
	"log/slog"

	"ramet/internal/api/access"
	"ramet/internal/api/metrics"
	"ramet/internal/api/portproxy"
	"ramet/internal/fleet"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/template"
	"ramet/internal/network/controller"
	"ramet/internal/project/apikey"
	"ramet/internal/project/audit"
	"ramet/internal/project/events"
	"ramet/internal/project/fairshare"
	"ramet/internal/project/quota"
	"ramet/internal/project/secrets"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox/engine"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/backup"
	"ramet/internal/storage/diskusage"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/region"
)

// Services are what the protocols translate to.
type Services struct {
	*engine.Engine
	Network      *controller.Service
	Images       *imagecache.Cache
	Templates    *template.Catalog
	Keys         *apikey.KeyStore
	Access       *access.Issuer
	Vault        *secrets.Vault
	Quotas       *quota.Tracker
	Buffers      *fairshare.Buffers
	Volumes      *volume.Service
	Artifacts    *artifact.Service
	Archive      archive.Mover
	Fleet        fleet.Service
	Backups      *backup.Source
	DiskUsage    *diskusage.Service
	Events       *events.Service
	Audit        *audit.Log
	Usage        *usage.Meter
	UsageSources usage.Sources
	Metrics      *metrics.Metrics
	// MetricsKey, if set, opens only /metrics.
	MetricsKey string
	Domain     portproxy.Domain
	Public     portproxy.PublicPolicy
	Region     region.Name
	Log        *slog.Logger
}

// Map converts each element of a slice. It never returns nil, which JSON would show as null.
func Map[From, To any](all []From, describe func(From) To) []To {
	described := make([]To, len(all))
	for i, one := range all {
		described[i] = describe(one)
	}
	return described
}

// CutPage takes the result of a query for limit+1 items. It returns the page, and whether another one follows.
func CutPage[Item any](found []Item, limit int) (page []Item, more bool) {
	if len(found) > limit {
		return found[:limit], true
	}
	return found, false
}
