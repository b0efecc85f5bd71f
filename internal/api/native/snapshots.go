package native

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/sandbox"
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

func describeSnapshot(r sandbox.SnapshotRecord) Snapshot {
	return Snapshot{
		ID: r.ID, Name: r.Name, SandboxID: r.SandboxID, Template: r.Template, FilesOnly: !r.HasMemory, SizeBytes: r.Bytes, CreatedAt: r.CreatedAt, Archived: r.Archived,
		Network: describeNetwork(r.Egress.Network()),
	}
}

func describedSnapshot(r sandbox.SnapshotRecord, err error) (*body[Snapshot], error) {
	return &body[Snapshot]{describeSnapshot(r)}, err
}

func (s *server) registerSnapshots() {
	route(s, operation("takeSnapshot", http.MethodPost, "/sandboxes/{id}/snapshots", http.StatusCreated, "Store a sandbox's present state"),
		func(ctx context.Context, in *struct {
			InSandbox
			Body *TakeSnapshot
		}) (*body[Snapshot], error) {
			asked := orZero(in.Body)
			return describedSnapshot(s.Sandboxes.TakeSnapshot(ctx, keyOf(ctx).Project, in.ID, asked.Name, asked.FilesOnly))
		})
	route(s, operation("rollBack", http.MethodPost, "/sandboxes/{id}/rollback", http.StatusOK, "Replace a sandbox's state with a snapshot's"),
		func(ctx context.Context, in *struct {
			InSandbox
			Body RollBack
		}) (*body[Sandbox], error) {
			return described(s.Sandboxes.RollBack(ctx, keyOf(ctx).Project, in.ID, in.Body.Snapshot))
		})
	route(s, operation("listSnapshots", http.MethodGet, "/snapshots", http.StatusOK, "List the project's snapshots"), s.listSnapshots)
	route(s, operation("getSnapshot", http.MethodGet, "/snapshots/{snapshot}", http.StatusOK, "Describe a snapshot"),
		func(ctx context.Context, in *InSnapshot) (*body[Snapshot], error) {
			return describedSnapshot(s.Sandboxes.Snapshot(ctx, keyOf(ctx).Project, in.ID))
		})
	route(s, operation("deleteSnapshot", http.MethodDelete, "/snapshots/{snapshot}", http.StatusNoContent, "Delete a snapshot"),
		func(ctx context.Context, in *InSnapshot) (*struct{}, error) {
			return nil, s.Sandboxes.DeleteSnapshot(ctx, keyOf(ctx).Project, in.ID)
		})
	route(s, withJSON[ChangedFileList](s, operation("listSnapshotFiles", http.MethodGet, "/snapshots/{snapshot}/files", http.StatusOK, "List what a snapshot has changed over its image")), s.listChanges)
	route(s, withDownload(s, operation("exportSnapshot", http.MethodGet, "/snapshots/{snapshot}/export", http.StatusOK, "Read a snapshot as one file: its files, and on request its variables or its memory"), tarArchive),
		func(ctx context.Context, in *struct {
			InSnapshot
			WithoutImage  bool `query:"without_image" doc:"Leave out the template's image, for a server that has it"`
			WithVariables bool `query:"with_variables" doc:"Include the sandbox's variables"`
			WithMemory    bool `query:"with_memory" doc:"Include its programs and their memory, if it has any, and its variables. Memory holds all that they have seen, deleted or not."`
		}) (*huma.StreamResponse, error) {
			options := sandbox.ExportOptions{WithoutImage: in.WithoutImage, WithVariables: in.WithVariables, WithMemory: in.WithMemory}
			write, err := s.Sandboxes.ExportSnapshot(ctx, keyOf(ctx).Project, in.ID, options)
			return written(write, tarArchive), err
		})
	route(s, withUpload(operation("importSnapshot", http.MethodPost, "/snapshots", http.StatusCreated, "Import a snapshot: with an admin key its memory too, and otherwise its files"), tarArchive),
		func(ctx context.Context, in *struct {
			Upload
			Name string `query:"name" maxLength:"63"`
		}) (*body[Snapshot], error) {
			return describedSnapshot(s.Sandboxes.ImportSnapshot(ctx, keyOf(ctx).Project, in.Name, in.data, keyOf(ctx).Admin))
		})
}

func (s *server) listSnapshots(ctx context.Context, in *struct {
	After string `query:"after" maxLength:"100"`
	Limit int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}) (*body[SnapshotList], error) {
	records, err := s.Sandboxes.Snapshots(ctx, sandbox.Query{Project: keyOf(ctx).Project, After: in.After, Limit: in.Limit + 1})
	list := SnapshotList{Snapshots: []Snapshot{}}
	if len(records) > in.Limit {
		records, list.Next = records[:in.Limit], records[in.Limit-1].Cursor
	}
	for _, record := range records {
		list.Snapshots = append(list.Snapshots, describeSnapshot(record))
	}
	return &body[SnapshotList]{list}, err
}

var changeTypes = map[byte]string{tar.TypeReg: "file", tar.TypeDir: "directory", tar.TypeSymlink: "symlink", tar.TypeLink: "hardlink"}

func (s *server) listChanges(ctx context.Context, in *InSnapshot) (*huma.StreamResponse, error) {
	record, err := s.Sandboxes.Snapshot(ctx, keyOf(ctx).Project, in.ID)
	if err != nil {
		return nil, err
	}
	each, err := s.Sandboxes.SnapshotChanges(ctx, record)
	return streamedJSON(func(w jsonWriter) {
		w.raw(`{"files":[`)
		separator := ""
		err := each(func(entry snapshot.Entry) {
			file := ChangedFile{Path: entry.Path, Type: cmp.Or(changeTypes[entry.Typeflag], "other"), Size: entry.Size, Mode: fmt.Sprintf("%04o", entry.Mode&0o7777), Opaque: entry.Opaque()}
			if entry.Deleted() {
				file.Type = "deleted"
			}
			w.raw(separator)
			w.value(file)
			separator = ","
		})
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		w.raw("]}")
	}), err
}
