package server

import (
	"log/slog"
	"time"

	"ramet/internal/backend/gpu"
	"ramet/internal/fleet"
	"ramet/internal/image/imagecache"
	"ramet/internal/network/controller"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/sharedstore"
	"ramet/internal/sys/region"
)

// Options are the operator's settings. Zero limits are derived from the host.
type Options struct {
	DataDir      string
	Listen       string
	CgroupParent string
	// NoLimits has the server use no cgroups.
	NoLimits bool
	// RevokedRuntimes are the ids of runtimes that must not run saved memory any more.
	RevokedRuntimes []string
	// AdminKey, if set, takes the place of the key in the data directory.
	AdminKey string
	// Starter, if set, is the user in whose home the server leaves its URL and a key.
	Starter *Starter
	// SecretsKey, if set, takes the place of the stored key that encrypts secrets.
	SecretsKey string
	// Domain is the domain of port URLs, as portproxy.ParseDomain takes it.
	Domain string
	// E2BPublicPorts keeps E2B's default of public ports on a server that other machines can reach.
	E2BPublicPorts bool
	TLS            TLSOptions
	Network        controller.Options
	Images         imagecache.Options
	Archive        archive.Options
	// ImageStore is the object store for the images of a server that is no node.
	ImageStore sharedstore.Options
	// Region is encoded in the ids that the server makes.
	Region region.Name
	// Home is the URL of the region whose keys the server accepts too.
	Home string
	// SaveOnStop has the server migrate or pause its sandboxes before it stops.
	SaveOnStop bool
	// Fleet and Bucket make the server a node of a fleet.
	Fleet  fleet.Options
	Bucket sharedstore.Options
	// ArchiveKeys take the place of the archive's key in the data directory. New data is encrypted with the first.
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
