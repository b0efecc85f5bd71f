package coordinator

import (
	"cmp"
	"context"
	"math"
	"path/filepath"

	"ramet/internal/sandbox"
	"ramet/internal/storage/snapshot"
)

// ThisNode is a value for the Memory of some Requirements. It stands for what runs here.
const ThisNode = "(here)"

// Requirements are what a sandbox asks of a node.
type Requirements struct {
	Project string
	sandbox.Resources
	// Holds is a built-in template, an image or a snapshot that the node had better have.
	Holds string
	// Memory names a snapshot whose programs must find their CPU features.
	Memory string
	States
	// Volumes and Link each tie the sandbox to one node.
	Volumes bool
	Link    string
	// UseEntrypoint is as in sandbox.Source. A node of the first release would ignore it.
	UseEntrypoint bool `json:",omitzero"`
}

// HasAffinity reports whether the sandbox has to run on the same node as others.
func (r Requirements) HasAffinity() bool {
	return r.Volumes || r.Link != ""
}

// States are the saved states that a node must be able to read, whether it takes their memory or only their files.
// During an upgrade, some nodes cannot read the snapshots that others write.
type States struct {
	Snapshots []string
	// StepsOf names a sandbox whose steps count too.
	StepsOf string
	// Format is that of a state which is yet to be saved.
	Format int
}

func requirementsOf(record sandbox.Record) Requirements {
	need := Requirements{
		Project:   record.Project,
		Resources: record.Resources,
		Holds:     cmp.Or(record.Snapshot, record.Template),
		States:    statesOf(record, snapshot.Version),
		Volumes:   record.HasVolumes(),
		Link:      record.Network.Link,
	}
	if record.State == sandbox.Paused {
		need.Memory = record.Snapshot
	}
	return need
}

// statesOf returns all that goes with a sandbox. If the sandbox runs, its node may write the newest format that it reads.
func statesOf(record sandbox.Record, newestFormat int) States {
	states := States{Snapshots: record.ForkPointSnapshots()}
	if record.Snapshot != "" {
		states.Snapshots = append(states.Snapshots, record.Snapshot)
	}
	if record.HasHistory() {
		states.StepsOf = record.ID
	}
	if record.State == sandbox.Running && record.Isolation != sandbox.MicroVM { // A microVM's snapshots all have the first format.
		states.Format = newestFormat
	}
	return states
}

// requirementsToCreate neither pulls nor builds anything.
func (c *Coordinator) requirementsToCreate(ctx context.Context, project string, request sandbox.CreateRequest) (Requirements, error) {
	if _, err := c.engine.Lifecycle.InheritFromSnapshot(ctx, project, &request); err != nil {
		return Requirements{}, err
	}
	need := Requirements{Project: project, Link: request.Network.Link, Volumes: len(request.Mounts) > 0, UseEntrypoint: request.UseEntrypoint}
	specs := c.engine.Specs
	template := cmp.Or(request.Template, sandbox.BaseTemplate)
	var spec sandbox.TemplateSpec
	switch {
	case request.Snapshot != "":
		need.Holds = request.Snapshot
		need.Snapshots = []string{request.Snapshot}
		if !request.FilesOnly {
			need.Memory = request.Snapshot
		}
	case request.Image == "" && specs.IsBuiltIn(template):
		spec = specs.PeekBuiltIn(template)
		need.Holds = template
	default:
		spec = specs.Catalog.Peek(ctx, project, request.Source)
		need.Holds = filepath.Base(spec.Image)
	}

	request.Resources = specs.SizeOver(project, request.Resources, spec)
	// Another node may be larger than this one.
	anyNode := sandbox.Limits{Isolation: c.Limits.Isolation, MemoryMiB: math.MaxInt32, GPUs: sandbox.MaxGPUs, MaxDiskMiB: c.Limits.MaxDiskMiB}
	if err := request.Normalize(anyNode); err != nil {
		return Requirements{}, err
	}
	need.Resources = request.Resources
	return need, request.Network.Validate()
}
