// Package template owns the projects' own templates: it builds them, and keeps their names and the logs of their builds.
//
// A template is an image together with what to start in it. A Catalog has all of them. A build begins in build.go,
// builder.go hands its Dockerfile to package build, bases.go finds what the file starts from, and compose.go adds a stack.
package template

import (
	"context"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/image/build"
	"ramet/internal/image/imageconfig"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/lazyregexp"
)

// Settings are all that a template has besides its files.
type Settings struct {
	Startup   sandbox.Startup `json:"start,omitzero"`
	CPUs      int             `json:"cpus,omitempty"`
	MemoryMiB int             `json:"memory_mib,omitempty"`
	DiskMiB   int             `json:"disk_mib,omitempty"`
	Isolation string          `json:"isolation,omitempty"`
	// Pool is how many sandboxes are kept ready.
	Pool int `json:"pool,omitempty"`
}

// Record is one tag of a template.
type Record struct {
	Project string `json:"project"`
	// Name is NAME:TAG.
	Name     string         `json:"name"`
	Image    string         `json:"image"`
	Defaults guest.Defaults `json:"defaults"`
	// Config is zero in a record that an older release has stored.
	Config imageconfig.Config `json:"config,omitzero"`
	Settings
	// Egress holds for the start command, and for the sandboxes and templates that are made from this template.
	Egress sandbox.Egress `json:"network,omitzero"`
	// Bytes includes the layers that the image shares.
	Bytes   int64     `json:"bytes"`
	BuiltAt time.Time `json:"built_at"`
	Build   string    `json:"build,omitempty"`
}

// IsBuildTag reports whether the tag is the id of the record's build. Such a tag stays when the others move to a later build.
func (r Record) IsBuildTag() bool {
	_, tag, _ := strings.Cut(r.Name, ":")
	return tag == r.Build
}

// Key names one record.
type Key struct{ Project, Name string }

// Changes bring a copy of the records up to a revision.
type Changes struct {
	Revision int64
	// IsAll says that Records has all records, and not only those that have changed.
	IsAll   bool
	Records []Record
	Deleted []Key
}

// Store keeps records. A write that has returned survives a power cut.
type Store interface {
	// PutTemplates and DeleteTemplates change all of their records or none.
	PutTemplates(ctx context.Context, records ...Record) error
	DeleteTemplates(ctx context.Context, project string, names ...string) error
	// TemplateChanges takes the revision that an earlier call has returned, or zero.
	TemplateChanges(ctx context.Context, since int64) (Changes, error)
	BuildStore
}

// Sandboxes is what templates need of the rest of the server.
type Sandboxes interface {
	// IsBuiltIn reports whether a name is that of one of the server's own templates, and BuiltIn returns that template.
	IsBuiltIn(name string) bool
	BuiltIn(ctx context.Context, name string) (sandbox.TemplateSpec, error)
	// Complete checks a spec against the server's limits, and returns its resources with their defaults.
	Complete(spec sandbox.TemplateSpec) (sandbox.Resources, error)
	// Try starts a template once, with its start command, to show that it works.
	Try(ctx context.Context, project string, spec sandbox.TemplateSpec) error
	// SetPools replaces the pools of all projects' templates.
	SetPools(requests []sandbox.PoolRequest)
	// OpenSaved returns the files of a sandbox, a step or a named snapshot. The caller closes them.
	OpenSaved(ctx context.Context, project string, ref sandbox.Ref) (sandbox.SavedFiles, error)
	// GatewayCertificates returns all that the server may have had a sandbox trust, in PEM.
	GatewayCertificates() string

	build.Sandboxes
}

// Limits on a project's templates.
const (
	MaxTemplates = 100_000
	MaxTags      = 32
)

var validName = lazyregexp.New(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}:[A-Za-z0-9_][A-Za-z0-9._-]{0,62}$`)

func withTag(name string) string {
	if strings.Contains(name, ":") {
		return name
	}
	return name + ":latest"
}

func withoutTag(name string) string {
	bare, _, _ := strings.Cut(name, ":")
	return bare
}

func checkPoolSize(size int) error {
	if size < 0 || size > sandbox.MaxPool {
		return errdefs.Field("pool", "must be from 0 to %d", sandbox.MaxPool)
	}
	return nil
}
