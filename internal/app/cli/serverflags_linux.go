package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"ramet/internal/app/server"
	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
)

func hostFlags(flags *pflag.FlagSet, options *server.Options) {
	flags.StringVar(&options.DataDir, "data", server.DefaultDataDir(), "the data directory")
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:7070", "the address to serve on")
	flags.StringVar(&options.Limits.Isolation, "isolation", sandbox.GVisor, "gvisor or microvm, for a sandbox whose request, template and project name neither")
	flags.StringVar(&options.MicroVMAccel, "microvm-accel", protocol.KVM, "kvm, or tcg to emulate microVMs, which is slow and no security boundary")
	flags.StringVar(&options.GPUs.Use, "gpus", "none", "the GPUs that sandboxes may have: none, all, or numbers such as 0,1; a flaw in the GPUs' driver then lets a sandbox escape")
	flags.StringVar(&options.GPUs.Root, "nvidia-root", "/", "the `directory` with the NVIDIA driver's dev, proc and usr")
	flags.StringSliceVar(&options.RevokedRuntimes, "revoke-runtime", nil, "the `ids` of older runtimes whose pauses and snapshots may start with their files only")
	flags.StringArrayVar(&options.Images.Mirrors, "registry-mirror", nil, "a mirror of Docker Hub, or `REGISTRY=MIRROR`")
	flags.StringVar(&options.Images.MirrorLogins, "registry-mirror-logins", "", "a `file` like Docker's config.json, with whose logins all projects use the mirrors")
}

func limitFlags(flags *pflag.FlagSet, options *server.Options) {
	limits := &options.Limits
	flags.IntVar(&options.PoolSize, "pool", 32, "how many sandboxes to keep ready")
	flags.IntVar(&limits.MemoryMiB, "memory-mib", 0, "the memory that all sandboxes together may really use (default 85% of the host's)")
	flags.Float64Var(&limits.MemoryOvercommit, "memory-overcommit", 0, "promise at most this many times --memory-mib (default no cap)")
	flags.Float64Var(&limits.CPUOvercommit, "cpu-overcommit", 0, "promise at most this many times the host's CPUs (default no cap)")
	flags.IntVar(&limits.MaxSandboxes, "max-sandboxes", 0, "the most sandboxes that run at once (default a tenth of the open-file limit, up to 10000)")
	flags.IntVar(&limits.MaxDiskMiB, "max-disk-mib", sandbox.MaxDiskMiB, "the largest disk that one sandbox may have")
	flags.IntVar(&limits.ProjectStorageMiB, "project-storage-mib", 0, "the disk space for each project's snapshots and paused sandboxes (default no cap)")
	flags.DurationVar(&limits.SaveInterval, "save-interval", sandbox.DefaultSaveInterval, "the most work that a persistent sandbox loses when the host crashes")
	flags.DurationVar(&limits.QueueTimeout, "queue-timeout", 30*time.Second, "how long a create waits for capacity")
	flags.DurationVar(&options.SilenceLimit, "silence-limit", time.Minute, "end a sandbox whose agent answers nothing for this long")
	flags.IntVar(&options.BufferMiB, "buffer-mib", 0, "the server's own memory for requests and unread responses (default 1/64 of the host's, and at least 256)")
	flags.IntVar(&options.PoolMemoryMiB, "pool-memory-mib", 0, "the memory for all pools together (default a quarter of --memory-mib)")
	flags.IntVar(&options.Images.BudgetMiB, "image-mib", 0, "the disk space for all images, beyond which cold images are evicted (default a quarter of the disk)")
	flags.IntVar(&options.Images.MaxImageMiB, "max-image-mib", 0, "the most that one image may unpack to (default 65536)")
}

func checkLimits(options server.Options) error {
	const largest = 1 << 24
	limits := options.Limits
	numbers := map[string]float64{
		"project-storage-mib": float64(limits.ProjectStorageMiB),
		"pool-memory-mib":     float64(options.PoolMemoryMiB),
		"buffer-mib":          float64(options.BufferMiB),
		"image-mib":           float64(options.Images.BudgetMiB),
		"max-image-mib":       float64(options.Images.MaxImageMiB),
		"pool":                float64(options.PoolSize),
		"memory-mib":          float64(limits.MemoryMiB),
		"max-sandboxes":       float64(limits.MaxSandboxes),
		"cpu-overcommit":      limits.CPUOvercommit,
		"memory-overcommit":   limits.MemoryOvercommit,
		"queue-timeout":       limits.QueueTimeout.Seconds(),
	}
	for flag, value := range numbers {
		if !isWithin(value, largest) {
			return fmt.Errorf("--%s must be from 0 to %d", flag, largest)
		}
	}
	switch {
	case limits.SaveInterval < time.Second || limits.SaveInterval > 24*time.Hour:
		return errors.New("--save-interval must be from 1s to 24h")
	case limits.MaxDiskMiB < sandbox.MinDiskMiB || limits.MaxDiskMiB > sandbox.MaxDiskMiB:
		return fmt.Errorf("--max-disk-mib must be from %d to %d", sandbox.MinDiskMiB, sandbox.MaxDiskMiB)
	case sandbox.CheckIsolation("", limits.Isolation) != nil:
		return errors.New("--isolation must be gvisor or microvm")
	case options.MicroVMAccel != protocol.KVM && options.MicroVMAccel != protocol.TCG:
		return errors.New("--microvm-accel must be kvm or tcg")
	case options.SilenceLimit < time.Second:
		return errors.New("--silence-limit must be at least 1s")
	}
	return nil
}

// isWithin reports whether a value is from 0 to most. That is false for NaN, which a flag accepts as a number.
func isWithin(value, most float64) bool { return value >= 0 && value <= most }

func cgroupFlags(flags *pflag.FlagSet, options *server.Options) {
	flags.StringVar(&options.CgroupParent, "cgroup-parent", "/", "the existing cgroup under which to make the server's cgroup; without root, / is the highest delegated cgroup")
	flags.BoolVar(&options.NoLimits, "no-limits", false, "use no cgroups, so that nothing outside a sandbox bounds its CPU, memory and tasks")
}

func serverNetworkFlags(flags *pflag.FlagSet, options *server.Options) {
	network := &options.Network
	acme := &options.TLS.ACME
	flags.StringSliceVar(&network.Ceiling.Open, "egress-open", nil, "`rules` for what sandboxes may reach of the private ranges and the host")
	flags.StringSliceVar(&network.Ceiling.Allow, "egress-allow", nil, "let sandboxes reach only these `rules`")
	flags.StringSliceVar(&network.Ceiling.Deny, "egress-deny", nil, "never let sandboxes reach these `rules`")
	flags.IntVar(&network.Limits.KiBPerSecond, "max-kib-per-second", 0, "the most bandwidth of one sandbox, in each direction (default no cap)")
	flags.IntVar(&network.MemoryMiB, "gateway-memory-mib", 0, "the memory for the gateway, half of which the projects' connections share (default 1024, and a sixteenth of the sandboxes' memory)")
	flags.IntVar(&network.Limits.Connections, "max-connections", 0, "the most connections of one sandbox (default 512, or what its project's ceiling says)")
	flags.StringSliceVar(&network.Resolvers, "dns", nil, "`addresses` of the resolvers for sandboxes (default the host's)")
	flags.StringVar(&network.Proxy, "egress-proxy", "", "`URL` of an http, https or socks5 proxy for public addresses")
	flags.BoolVar(&network.ProxyResolves, "egress-proxy-resolves", false, "let the proxy look up names; the proxy must then keep private addresses closed itself")
	flags.StringArrayVar(&network.CAFiles, "egress-ca", nil, "a `file` of certificates for sandboxes and the gateway to trust")
	flags.StringVar(&options.Domain, "domain", "localhost", "the domain of port URLs, or behind a proxy its URL, such as https://example.com")
	flags.BoolVar(&options.E2BPublicPorts, "e2b-public-ports", false, "open the ports of E2B's sandboxes to anyone by default, though other machines can reach this server")
	flags.StringVar(&options.TLS.CertFile, "tls-cert", "", "a `file` with the certificate for the domain and its wildcard; it is read again when it changes")
	flags.StringVar(&options.TLS.KeyFile, "tls-key", "", "a `file` with the key for --tls-cert")
	flags.StringVar(&acme.DNSHook, "acme-dns-hook", "", "get certificates by ACME, accepting its terms, with this `program` to set TXT records")
	flags.StringVar(&acme.Directory, "acme-directory", server.DefaultACMEDirectory, "the ACME server's `URL`")
	flags.StringVar(&acme.Email, "acme-email", "", "an address for the ACME account")
}
