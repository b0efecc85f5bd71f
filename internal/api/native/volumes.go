package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/sandbox"
	"ramet/internal/storage/volume"
)

// CreateVolume is the request for a volume.
type CreateVolume struct {
	Name    string `json:"name" maxLength:"63" doc:"Unique in the project"`
	SizeMiB int    `json:"size_mib,omitempty" minimum:"1" maximum:"16777216" doc:"The most that it may hold, taken as it is used. Default: 10240"`
}

// ResizeVolume gives a volume a new size. Below what it holds, nothing is removed and nothing can be added.
type ResizeVolume struct {
	SizeMiB int `json:"size_mib" minimum:"1" maximum:"16777216"`
}

// Volume describes a file system that outlives sandboxes.
type Volume struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	SizeMiB   int       `json:"size_mib"`
	UsedBytes int64     `json:"used_bytes"`
	Host      bool      `json:"host,omitempty" doc:"It is a folder of the host's, which is read-only and is not measured"`
	CreatedAt time.Time `json:"created_at"`
}

// VolumeList is a project's volumes, by name.
type VolumeList struct {
	Volumes []Volume `json:"volumes"`
}

// Mount puts a volume at a path in a sandbox.
type Mount struct {
	Volume   string `json:"volume" maxLength:"63" doc:"Its name"`
	Path     string `json:"path" maxLength:"512" doc:"Absolute. It is made if it is missing"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// MountList is all of a sandbox's.
type MountList struct {
	Mounts []Mount `json:"mounts" maxItems:"16"`
}

// InVolume is the part of a route that names a volume.
type InVolume struct {
	Volume string `path:"volume" doc:"Its name"`
}

func mountsOf(asked []Mount) (mounts []sandbox.Mount) {
	for _, m := range asked {
		mounts = append(mounts, sandbox.Mount{Volume: m.Volume, Path: m.Path, ReadOnly: m.ReadOnly})
	}
	return mounts
}

func describeMounts(mounts []sandbox.Mount) []Mount {
	return api.Map(mounts, func(m sandbox.Mount) Mount { return Mount{m.Volume, m.Path, m.ReadOnly} })
}

func describeVolume(v volume.Status) Volume {
	return Volume{v.ID, v.Name, v.SizeMiB, v.UsedBytes, v.Host, v.CreatedAt}
}

func describedVolume(v volume.Status, err error) (*body[Volume], error) {
	return &body[Volume]{describeVolume(v)}, err
}

func (s *server) registerVolumes() {
	route(s, operation("createVolume", http.MethodPost, "/volumes", http.StatusCreated, "Make an empty volume"),
		func(ctx context.Context, in *struct{ Body CreateVolume }) (*body[Volume], error) {
			return describedVolume(s.Volumes.Create(ctx, keyOf(ctx).Project, in.Body.Name, in.Body.SizeMiB))
		})
	route(s, operation("listVolumes", http.MethodGet, "/volumes", http.StatusOK, "List the project's volumes, and the host's folders that it may read"),
		func(ctx context.Context, _ *struct{}) (*body[VolumeList], error) {
			return &body[VolumeList]{VolumeList{api.Map(s.Volumes.List(keyOf(ctx).Project), describeVolume)}}, nil
		})
	route(s, operation("getVolume", http.MethodGet, "/volumes/{volume}", http.StatusOK, "Describe a volume"),
		func(ctx context.Context, in *InVolume) (*body[Volume], error) {
			return describedVolume(s.Volumes.Get(keyOf(ctx).Project, in.Volume))
		})
	route(s, operation("resizeVolume", http.MethodPatch, "/volumes/{volume}", http.StatusOK, "Change a volume's size"),
		func(ctx context.Context, in *struct {
			InVolume
			Body ResizeVolume
		}) (*body[Volume], error) {
			return describedVolume(s.Volumes.Resize(ctx, keyOf(ctx).Project, in.Volume, in.Body.SizeMiB))
		})
	route(s, operation("deleteVolume", http.MethodDelete, "/volumes/{volume}", http.StatusNoContent, "Delete a volume and its files"),
		func(ctx context.Context, in *struct {
			InVolume
			Force bool `query:"force" doc:"Even if it is mounted. Those sandboxes go on, and find the mount stale"`
		}) (*struct{}, error) {
			return nil, s.Volumes.Delete(ctx, keyOf(ctx).Project, in.Volume, in.Force)
		})
	route(s, operation("setMounts", http.MethodPut, "/sandboxes/{id}/mounts", http.StatusOK, "Replace the mounts of a running or paused sandbox"),
		func(ctx context.Context, in *struct {
			InSandbox
			Body MountList
		}) (*body[Sandbox], error) {
			return described(s.Sandboxes.SetMounts(ctx, keyOf(ctx).Project, in.ID, mountsOf(in.Body.Mounts)))
		})
}
