package server

import (
	"log/slog"
	"time"

	"ramet/internal/backend/gpu"
	"ramet/internal/fleet"
	"ramet/internal/fleet/region"
	"ramet/internal/image/imagecache"
	"ramet/internal/network/controller"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/sharedstore"
)

// Options are the operator's settings. Zero limits are derived from the host.
type Options struct {
	DataDir      string
	Listen       string
	CgroupParent string
	// NoLimits has it use no cgroups.
	NoLimits bool
	// RevokedRuntimes run no saved memory.
	RevokedRuntimes []string
	// AdminKey, if set, takes the place of the key in the data directory.
	AdminKey string
	// Starter, if set, is left a key.
	Starter *Starter
	// SecretsKey, if set, takes the place of the stored key that encrypts secrets.
	SecretsKey string
	// Domain is that of port URLs, as ports.ParseDomain takes it.
	Domain string
	// E2BPublicPorts keeps E2B's default of public ports on a server that other machines can reach.
	E2BPublicPorts bool
	TLS            TLSOptions
	Network        controller.Options
	Images         imagecache.Options
	Archive        archive.Options
	// Region is in its ids. Home is the URL of the region whose keys it takes too.
	Region region.Name
	Home   string
	// SaveOnStop has it move or pause its sandboxes before it stops.
	SaveOnStop bool
	// Fleet and Bucket make it a node.
	Fleet  fleet.Options
	Bucket sharedstore.Options
	// ArchiveKeys take the place of the one in the data directory. The first is the one to use.
	ArchiveKeys []string
	// MetricsKey, if set, opens /metrics and nothing else.
	MetricsKey  string
	HostFolders []string
	Rates       usage.Rates
	Keep        Retention
	// MicroVMAccel is "kvm", which is the default, or "tcg".
	MicroVMAccel string
	GPUs         gpu.Options
	// BufferMiB is the server's own memory for requests and answers.
	BufferMiB     int
	PoolMemoryMiB int
	PoolSize      int
	SilenceLimit  time.Duration
	Limits        sandbox.Limits
	Log           *slog.Logger
}
