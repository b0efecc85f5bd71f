package sandbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// The kinds of isolation.
const (
	GVisor  = "gvisor"
	MicroVM = "microvm"
)

// CheckIsolation takes an empty one too.
func CheckIsolation(field, isolation string) error {
	if isolation != "" && isolation != GVisor && isolation != MicroVM {
		return errdefs.Field(field, "must be %s or %s", GVisor, MicroVM)
	}
	return nil
}

// What a sandbox gets unless it asks, and the most that it can ask for.
const (
	BaseTemplate = "base"
	DefaultUser  = "user"
	defaultCPUs  = 2

	DefaultTTL = 5 * time.Minute
	MaxTTL     = 30 * 24 * time.Hour

	MaxCPUs         = 64
	MinMemoryMiB    = 64
	MinDiskMiB      = 16
	MaxDiskMiB      = 1 << 20
	MinProcesses    = 16
	MaxProcesses    = 16384
	processesPerMiB = 4

	// MaxEnvBytes bounds a sandbox's variables, and again a command's.
	MaxEnvBytes = 64 << 10
)

func (l Limits) defaultShape() Resources {
	return Resources{Isolation: cmp.Or(l.Isolation, GVisor), CPUs: defaultCPUs, MemoryMiB: 1024, DiskMiB: min(20<<10, l.mostDisk()), MaxProcesses: 1024}
}

// isDefault reports whether a shape is what a sandbox of its isolation gets unless it asks.
func (l Limits) isDefault(shape Resources) bool {
	l.Isolation = shape.Isolation
	return shape == l.defaultShape()
}

func (l Limits) mostCPUs() int { return min(MaxCPUs, l.committable().cpus) }

func (l Limits) mostMemory() int {
	return min(max(l.MemoryMiB, l.defaultShape().MemoryMiB), l.committable().memoryMiB)
}

func (l Limits) mostDisk() int { return min(cmp.Or(l.MaxDiskMiB, MaxDiskMiB), MaxDiskMiB) }

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// CreateRequest asks for a sandbox. A zero field takes its default.
type CreateRequest struct {
	Source
	// Blueprint, if set, takes the place of Source, which then only labels the sandbox.
	Spec *TemplateSpec `json:"-"`
	Resources
	Env        map[string]string
	Labels     map[string]string
	TTL        time.Duration
	Idle       Idle
	Name       string
	Persistent bool
	// Snapshot is one to start from, in place of the template. FilesOnly leaves out its memory.
	Snapshot  string
	FilesOnly bool
	Group     string
	Network   Network
	// OwnRules is for protocols that ask for the whole internet without an allow list. Network then inherits no rules.
	OwnRules bool    `json:",omitzero"`
	Mounts   []Mount `json:",omitempty"`
	// History is off if nil. Its zero fields take their defaults.
	History *Retention
	// IdempotencyKey makes a repeated request return the first one's sandbox.
	IdempotencyKey string

	// defaults and egress are the snapshot's.
	defaults guest.Defaults
	egress   Egress
	// placed says that other nodes may be tried, so it is not to wait for room here.
	placed bool
}

// normalize fills in the defaults, and refuses what no amount of waiting would allow.
func (r *CreateRequest) normalize(limits Limits) error {
	defaultShape := limits.defaultShape()
	if r.Image == "" {
		r.Template = cmp.Or(r.Template, BaseTemplate)
	} else if r.Template != "" {
		return errdefs.Field("image", "does not go with template")
	}
	r.Isolation = cmp.Or(r.Isolation, defaultShape.Isolation)
	r.TTL = cmp.Or(r.TTL, limits.DefaultTTL, DefaultTTL)
	r.CPUs = cmp.Or(r.CPUs, defaultShape.CPUs)
	r.MemoryMiB = cmp.Or(r.MemoryMiB, defaultShape.MemoryMiB)
	r.DiskMiB = cmp.Or(r.DiskMiB, defaultShape.DiskMiB)
	r.MaxProcesses = cmp.Or(r.MaxProcesses, min(r.MemoryMiB, MaxProcesses))
	if r.History != nil {
		r.History = &Retention{cmp.Or(r.History.Steps, DefaultSteps), cmp.Or(r.History.MiB, DefaultHistoryMiB)}
		if err := cmp.Or(within("history.max_steps", r.History.Steps, 1, MaxSteps), within("history.max_mib", r.History.MiB, 1, MaxDiskMiB)); err != nil {
			return err
		}
	}
	return cmp.Or(
		CheckIsolation("isolation", r.Isolation),
		within("template", len(r.Template), 0, 200), within("image", len(r.Image), 0, 4096),
		within("cpus", r.CPUs, 1, limits.mostCPUs()),
		within("memory_mib", r.MemoryMiB, MinMemoryMiB, limits.mostMemory()),
		within("disk_mib", r.DiskMiB, MinDiskMiB, limits.mostDisk()),
		within("max_processes", r.MaxProcesses, MinProcesses, min(processesPerMiB*r.MemoryMiB, MaxProcesses)),
		r.checkGPUs(limits),
		checkTTL(r.TTL),
		r.Idle.check(),
		checkLabels(r.Labels),
		checkName(r.Name),
		checkEnv(r.Env),
	)
}

func within(field string, value, least, most int) error {
	if value < least || value > most {
		return errdefs.Field(field, "must be from %d to %d here, not %d", least, most, value)
	}
	return nil
}

func checkName(name string) error {
	if name != "" && (!validName.MatchString(name) || looksLikeID(name)) {
		return errdefs.Field("name", "must be up to 63 letters, digits, dots, dashes and underscores, begin with a letter or digit, and not look like an id")
	}
	return nil
}

// Limits on a sandbox's labels.
const (
	MaxLabels          = 64
	MaxLabelNameBytes  = 128
	MaxLabelValueBytes = 1024
)

func checkLabels(labels map[string]string) error {
	if len(labels) > MaxLabels {
		return errdefs.Field("labels", "are %d, and the limit is %d", len(labels), MaxLabels)
	}
	for name, value := range labels {
		if name == "" || len(name) > MaxLabelNameBytes || strings.ContainsAny(name, "=\x00") {
			return errdefs.Field("labels", "%.200q is not a name of up to %d bytes without =", name, MaxLabelNameBytes)
		} else if len(value) > MaxLabelValueBytes || strings.ContainsRune(value, 0) {
			return errdefs.Field("labels", "the value of %s has a NUL, or more than %d bytes", name, MaxLabelValueBytes)
		}
	}
	return nil
}

func checkEnv(env map[string]string) error {
	size := 0
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return errdefs.Field("env", "%.100q is not the name of a variable", name)
		}
		if strings.ContainsRune(value, 0) {
			return errdefs.Field("env", "the value of %.100s holds a NUL byte", name)
		}
		size += len(name) + len(value) + 2
	}
	if size > MaxEnvBytes {
		return errdefs.Field("env", "takes %d bytes, and the limit is %d", size, MaxEnvBytes)
	}
	return nil
}

// fingerprint tells a repeated request from another with the same key. It is stored, so a field that a request gains must be omitzero.
func fingerprint(request any) string {
	encoded, _ := json.Marshal(request) // Requests are plain data, and maps come out sorted.
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}
