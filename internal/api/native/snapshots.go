package native

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/storage/snapshot"
)

// TakeSnapshot is the request for a snapshot.
type TakeSnapshot struct {
	Name      string `json:"name,omitempty" maxLength:"63" doc:"Unique in the project, and usable in place of the id"`
	FilesOnly bool   `json:"files_only,omitempty"`
}

// RollBack names the state to go back to.
type RollBack struct {
	Snapshot string `json:"snapshot" maxLength:"63" doc:"An id or a name"`
}

// Snapshot describes a stored state of a sandbox.
type Snapshot struct {
	ID        string    `json:"id"`
	Name      string    `json:"name,omitempty"`
	SandboxID string    `json:"sandbox_id,omitempty" doc:"Absent for an import"`
	Template  string    `json:"template"`
	FilesOnly bool      `json:"files_only"`
	SizeBytes int64     `json:"size_bytes" doc:"Includes what it shares with other snapshots"`
	CreatedAt time.Time `json:"created_at"`
	Archived  bool      `json:"archived,omitempty" doc:"It is in the archive, so its next use takes longer"`
	Network   Network   `json:"network,omitzero" required:"false" doc:"The rules and limits that its sandbox had, and that new ones inherit"`
}

// SnapshotList is one page of snapshots, newest first.
type SnapshotList struct {
	Snapshots []Snapshot `json:"snapshots"`
	Next      string     `json:"next,omitempty" doc:"Pass this as after to get the next page"`
}

// ChangedFile is a name that a snapshot has changed over its image, or a directory above one.
type ChangedFile struct {
	Path   string `json:"path"`
	Type   string `json:"type" enum:"file,directory,symlink,hardlink,deleted,other"`
	Size   int64  `json:"size"`
	Mode   string `json:"mode"`
	Opaque bool   `json:"opaque,omitempty" doc:"This directory hides all that the image has below it"`
}

// ChangedFileList is a snapshot's manifest.
type ChangedFileList struct {
	Files []ChangedFile `json:"files"`
}

// InSnapshot is the part of a route that names a snapshot.
type InSnapshot struct {
	ID string `path:"snapshot" doc:"An id or a name"`
}

var changeTypes = map[byte]string{tar.TypeReg: "file", tar.TypeDir: "directory", tar.TypeSymlink: "symlink", tar.TypeLink: "hardlink"}

type snapshotRoutes struct{ *server }

var (
	toSnapshot   = routing.Rule{Node: routing.AnyNode, Region: routing.SnapshotRegion}
	allSnapshots = routing.Rule{
		Node: routing.AnyNode, Region: routing.MergedRegions,
		Paging: routing.Paging{Member: "snapshots", Cursor: "after"},
	}
)

func (s snapshotRoutes) register() {
	register(s, s.takeSnapshot, route{
		ID: "takeSnapshot", Pattern: "POST /sandboxes/{id}/snapshots", Status: http.StatusCreated,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Store a sandbox's present state",
	})
	register(s, s.rollBack, route{
		ID: "rollBack", Pattern: "POST /sandboxes/{id}/rollback", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: toSandboxWithStates,
		Summary: "Replace a sandbox's state with a snapshot's",
	})
	register(s, s.listSnapshots, route{
		ID: "listSnapshots", Pattern: "GET /snapshots", Status: http.StatusOK,
		Scope: apikey.Read, Routing: allSnapshots,
		Summary: "List the project's snapshots",
	})
	register(s, s.getSnapshot, route{
		ID: "getSnapshot", Pattern: "GET /snapshots/{snapshot}", Status: http.StatusOK,
		Scope: apikey.Read, Routing: toSnapshot,
		Summary: "Describe a snapshot",
	})
	register(s, s.deleteSnapshot, route{
		ID: "deleteSnapshot", Pattern: "DELETE /snapshots/{snapshot}", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, Routing: toSnapshot,
		Summary: "Delete a snapshot",
	})
	register(s, s.listSnapshotFiles, route{
		ID: "listSnapshotFiles", Pattern: "GET /snapshots/{snapshot}/files", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: toSnapshot,
		Response: jsonResponse[ChangedFileList],
		Summary:  "List what a snapshot has changed over its image",
	})
	register(s, s.exportSnapshot, route{
		ID: "exportSnapshot", Pattern: "GET /snapshots/{snapshot}/export", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: toSnapshot,
		Response: bytesResponse(tarArchive),
		Summary:  "Read a snapshot as one file: its files, and on request its variables or its memory",
	})
	register(s, s.importSnapshot, route{
		ID: "importSnapshot", Pattern: "POST /snapshots", Status: http.StatusCreated,
		Scope: apikey.Sandboxes, Routing: routing.Anywhere,
		Upload:  tarArchive,
		Summary: "Import a snapshot: with an admin key its memory too, and otherwise its files",
	})
}

type takeSnapshotInput struct {
	InSandbox
	Body *TakeSnapshot
}

func (s snapshotRoutes) takeSnapshot(ctx context.Context, in *takeSnapshotInput) (*body[Snapshot], error) {
	options := orZero(in.Body)
	record, err := s.Snapshots.Take(ctx, projectOf(ctx), snapshots.Request{SandboxID: in.ID, Name: options.Name, Content: sandbox.Content(options.FilesOnly)})
	return reply(describeSnapshot(record)), err
}

type rollBackInput struct {
	InSandbox
	Body RollBack
}

func (s snapshotRoutes) rollBack(ctx context.Context, in *rollBackInput) (*body[Sandbox], error) {
	record, err := s.Branches.RollBack(ctx, projectOf(ctx), in.ID, in.Body.Snapshot)
	return s.replySandbox(ctx, record, err)
}

type listSnapshotsInput struct {
	After string `query:"after" maxLength:"100"`
	Limit int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

func (s snapshotRoutes) listSnapshots(ctx context.Context, in *listSnapshotsInput) (*body[SnapshotList], error) {
	found, err := s.Snapshots.List(ctx, sandbox.Query{Project: projectOf(ctx), After: in.After, Limit: in.Limit + 1})
	if err != nil {
		return nil, err
	}
	page, more := api.CutPage(found, in.Limit)
	list := SnapshotList{Snapshots: api.Map(page, describeSnapshot)}
	if more {
		list.Next = page[in.Limit-1].Cursor
	}
	return reply(list), nil
}

func (s snapshotRoutes) getSnapshot(ctx context.Context, in *InSnapshot) (*body[Snapshot], error) {
	record, err := s.Snapshots.Get(ctx, projectOf(ctx), in.ID)
	return reply(describeSnapshot(record)), err
}

func (s snapshotRoutes) deleteSnapshot(ctx context.Context, in *InSnapshot) (*empty, error) {
	return nil, s.Snapshots.Delete(ctx, projectOf(ctx), in.ID)
}

func (s snapshotRoutes) listSnapshotFiles(ctx context.Context, in *InSnapshot) (*huma.StreamResponse, error) {
	forEach, err := s.Snapshots.Changes(ctx, projectOf(ctx), in.ID)
	if err != nil {
		return nil, err
	}
	return streamedJSON(func(w jsonWriter) {
		w.raw(`{"files":[`)
		separator := ""
		err := forEach(func(entry snapshot.Entry) {
			w.raw(separator)
			w.value(describeChangedFile(entry))
			separator = ","
		})
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		w.raw("]}")
	}), nil
}

type exportSnapshotInput struct {
	InSnapshot
	WithoutImage  bool `query:"without_image" doc:"Leave out the template's image, for a server that has it"`
	WithVariables bool `query:"with_variables" doc:"Include the sandbox's variables"`
	WithMemory    bool `query:"with_memory" doc:"Include its programs and their memory, if it has any, and its variables. Memory holds all that they have seen, deleted or not."`
}

func (s snapshotRoutes) exportSnapshot(ctx context.Context, in *exportSnapshotInput) (*huma.StreamResponse, error) {
	options := sandbox.ExportOptions{WithoutImage: in.WithoutImage, WithVariables: in.WithVariables, WithMemory: in.WithMemory}
	write, err := s.Snapshots.Export(ctx, projectOf(ctx), in.ID, options)
	return streamedBytes(write, tarArchive), err
}

type importSnapshotInput struct {
	Upload
	Name string `query:"name" maxLength:"63"`
}

func (s snapshotRoutes) importSnapshot(ctx context.Context, in *importSnapshotInput) (*body[Snapshot], error) {
	accepted := sandbox.FilesOnly
	if callerOf(ctx).Admin {
		accepted = sandbox.WithMemory
	}
	record, err := s.Snapshots.Import(projectOf(ctx), in.Name, in.data, accepted)
	return reply(describeSnapshot(record)), err
}

func describeSnapshot(r sandbox.SnapshotRecord) Snapshot {
	return Snapshot{
		ID:        r.ID,
		Name:      r.Name,
		SandboxID: r.SandboxID,
		Template:  r.Template,
		FilesOnly: !r.HasMemory,
		SizeBytes: r.Bytes,
		CreatedAt: r.CreatedAt,
		Archived:  r.Archived,
		Network:   describeNetwork(r.Egress.Network()),
	}
}

func describeChangedFile(entry snapshot.Entry) ChangedFile {
	file := ChangedFile{
		Path:   entry.Path,
		Type:   cmp.Or(changeTypes[entry.Typeflag], "other"),
		Size:   entry.Size,
		Mode:   fmt.Sprintf("%04o", entry.Mode&0o7777),
		Opaque: entry.Opaque(),
	}
	if entry.Deleted() {
		file.Type = "deleted"
	}
	return file
}
