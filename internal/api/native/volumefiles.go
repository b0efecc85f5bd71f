package native

import (
	"context"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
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

func (in *InVolume) volumeName() string { return in.Volume }

// onVolume registers an operation on a volume's files.
func onVolume[In any, Out any, Pointer interface {
	*In
	volumeName() string
}](s *server, op huma.Operation, handle func(volume.Files, Pointer) (*Out, error)) {
	op.Path = "/volumes/{volume}/files" + op.Path
	route(s, op, func(ctx context.Context, in *In) (*Out, error) {
		files, err := s.Volumes.Files(keyOf(ctx).Project, Pointer(in).volumeName())
		if err != nil {
			return nil, err
		}
		return handle(files, in)
	})
}

func (s *server) registerVolumeFiles() {
	onVolume(s, withDownload(s, operation("readVolumeFile", http.MethodGet, "", http.StatusOK, "Read a volume's file"), octetStream),
		func(files volume.Files, in *struct {
			OnVolume
			Offset int64 `query:"offset" minimum:"0"`
		}) (*huma.StreamResponse, error) {
			data, err := files.Read(in.Path, in.Offset)
			return download(data, octetStream), err
		})
	onVolume(s, withUpload(operation("writeVolumeFile", http.MethodPut, "", http.StatusOK, "Write a volume's file and its parents; on any error the old content stays"), octetStream),
		func(files volume.Files, in *struct {
			OnVolume
			WithMode
			Exclusively
			Upload
		}) (*body[File], error) {
			if strings.HasSuffix(in.Path, "/") {
				return nil, errEndsWithSlash
			}
			if in.Exclusive {
				return describedFile(files.WriteNew(in.Path, in.mode(), in.data))
			}
			return describedFile(files.Write(in.Path, in.mode(), in.data))
		})
	onVolume(s, operation("removeVolumeFile", http.MethodDelete, "", http.StatusNoContent, "Remove a volume's file or directory"),
		func(files volume.Files, in *TreeOnVolume) (*struct{}, error) {
			return nil, files.Remove(in.Path, in.Recursive)
		})
	onVolume(s, operation("statVolumeFile", http.MethodGet, "/stat", http.StatusOK, "Describe a volume's file"),
		func(files volume.Files, in *OnVolume) (*body[File], error) { return describedFile(files.Stat(in.Path)) })
	onVolume(s, operation("listVolumeFiles", http.MethodGet, "/list", http.StatusOK, "List a volume's directory of up to 100,000 entries"),
		func(files volume.Files, in *TreeOnVolume) (*body[FileList], error) {
			found, err := files.List(in.Path, in.Recursive)
			return &body[FileList]{FileList{api.Map(found, describeFile)}}, err
		})
	onVolume(s, operation("makeVolumeDirectory", http.MethodPost, "/mkdir", http.StatusOK, "Make a volume's directory and its parents"),
		func(files volume.Files, in *struct {
			OnVolume
			WithMode
		}) (*body[File], error) {
			return describedFile(files.MakeDir(in.Path, in.mode()))
		})
	onVolume(s, operation("moveVolumeFile", http.MethodPost, "/move", http.StatusOK, "Rename a volume's file or directory"),
		func(files volume.Files, in *struct {
			OnVolume
			Destination string `query:"destination" required:"true" maxLength:"4096"`
		}) (*body[File], error) {
			return describedFile(files.Move(in.Path, in.Destination))
		})
	onVolume(s, withDownload(s, operation("readVolumeArchive", http.MethodGet, "/archive", http.StatusOK, "Read a volume's directory as tar"), tarArchive),
		func(files volume.Files, in *OnVolume) (*huma.StreamResponse, error) {
			data, err := files.Pack(in.Path)
			return download(data, tarArchive), err
		})
	onVolume(s, withUpload(operation("writeVolumeArchive", http.MethodPut, "/archive", http.StatusOK, "Unpack a tar into a volume's directory"), tarArchive),
		func(files volume.Files, in *struct {
			OnVolume
			Upload
		}) (*body[File], error) {
			return describedFile(files.Unpack(in.Path, in.data))
		})
}
