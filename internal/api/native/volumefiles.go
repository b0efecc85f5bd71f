package native

import (
	"context"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/storage/volume"
)

// OnVolume is the part of a route that names a volume's file.
type OnVolume struct {
	InVolume
	Path string `query:"path" required:"true" maxLength:"4096" doc:"From the volume's root. No symbolic link is followed"`
}

// TreeOnVolume names a file and perhaps all under it.
type TreeOnVolume struct {
	OnVolume
	Recursive bool `query:"recursive"`
}

type volumeFileRoutes struct{ *server }

func (s volumeFileRoutes) register() {
	register(s, onVolume(s, readVolumeFile), route{
		ID: "readVolumeFile", Pattern: "GET /volumes/{volume}/files", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Response: bytesResponse(octetStream),
		Summary:  "Read a volume's file",
	})
	register(s, onVolume(s, writeVolumeFile), route{
		ID: "writeVolumeFile", Pattern: "PUT /volumes/{volume}/files", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Upload:  octetStream,
		Summary: "Write a volume's file and its parents; on any error the old content stays",
	})
	register(s, onVolume(s, removeVolumeFile), route{
		ID: "removeVolumeFile", Pattern: "DELETE /volumes/{volume}/files", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Summary: "Remove a volume's file or directory",
	})
	register(s, onVolume(s, statVolumeFile), route{
		ID: "statVolumeFile", Pattern: "GET /volumes/{volume}/files/stat", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Summary: "Describe a volume's file",
	})
	register(s, onVolume(s, listVolumeFiles), route{
		ID: "listVolumeFiles", Pattern: "GET /volumes/{volume}/files/list", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Summary: "List a volume's directory of up to 100,000 entries",
	})
	register(s, onVolume(s, makeVolumeDirectory), route{
		ID: "makeVolumeDirectory", Pattern: "POST /volumes/{volume}/files/mkdir", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Summary: "Make a volume's directory and its parents",
	})
	register(s, onVolume(s, moveVolumeFile), route{
		ID: "moveVolumeFile", Pattern: "POST /volumes/{volume}/files/move", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Summary: "Rename a volume's file or directory",
	})
	register(s, onVolume(s, readVolumeArchive), route{
		ID: "readVolumeArchive", Pattern: "GET /volumes/{volume}/files/archive", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Response: bytesResponse(tarArchive),
		Summary:  "Read a volume's directory as tar",
	})
	register(s, onVolume(s, writeVolumeArchive), route{
		ID: "writeVolumeArchive", Pattern: "PUT /volumes/{volume}/files/archive", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Upload:  tarArchive,
		Summary: "Unpack a tar into a volume's directory",
	})
}

func (in InVolume) volumeName() string { return in.Volume }

// onVolume adapts a handler that works on the files of the route's volume.
func onVolume[In interface{ volumeName() string }, Out any](s volumeFileRoutes, handle func(volume.Files, *In) (*Out, error)) handler[In, Out] {
	return func(ctx context.Context, in *In) (*Out, error) {
		files, err := s.Volumes.Files(projectOf(ctx), (*in).volumeName())
		if err != nil {
			return nil, err
		}
		return handle(files, in)
	}
}

type readVolumeFileInput struct {
	OnVolume
	Offset int64 `query:"offset" minimum:"0"`
}

func readVolumeFile(files volume.Files, in *readVolumeFileInput) (*huma.StreamResponse, error) {
	data, err := files.Read(in.Path, in.Offset)
	return download(data, octetStream), err
}

type writeVolumeFileInput struct {
	OnVolume
	WithMode
	Exclusively
	Upload
}

func writeVolumeFile(files volume.Files, in *writeVolumeFileInput) (*body[File], error) {
	if strings.HasSuffix(in.Path, "/") {
		return nil, errEndsWithSlash
	}
	if in.Exclusive {
		return replyFile(files.WriteNew(in.Path, in.mode(), in.data))
	}
	return replyFile(files.Write(in.Path, in.mode(), in.data))
}

func removeVolumeFile(files volume.Files, in *TreeOnVolume) (*empty, error) {
	return nil, files.Remove(in.Path, in.Recursive)
}

func statVolumeFile(files volume.Files, in *OnVolume) (*body[File], error) {
	return replyFile(files.Stat(in.Path))
}

func listVolumeFiles(files volume.Files, in *TreeOnVolume) (*body[FileList], error) {
	found, err := files.List(in.Path, in.Recursive)
	return reply(FileList{Files: api.Map(found, describeFile)}), err
}

type makeVolumeDirectoryInput struct {
	OnVolume
	WithMode
}

func makeVolumeDirectory(files volume.Files, in *makeVolumeDirectoryInput) (*body[File], error) {
	return replyFile(files.MakeDir(in.Path, in.mode()))
}

type moveVolumeFileInput struct {
	OnVolume
	Destination string `query:"destination" required:"true" maxLength:"4096"`
}

func moveVolumeFile(files volume.Files, in *moveVolumeFileInput) (*body[File], error) {
	return replyFile(files.Move(in.Path, in.Destination))
}

func readVolumeArchive(files volume.Files, in *OnVolume) (*huma.StreamResponse, error) {
	data, err := files.Pack(in.Path)
	return download(data, tarArchive), err
}

type writeVolumeArchiveInput struct {
	OnVolume
	Upload
}

func writeVolumeArchive(files volume.Files, in *writeVolumeArchiveInput) (*body[File], error) {
	return replyFile(files.Unpack(in.Path, in.data))
}
