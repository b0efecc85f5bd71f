package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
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

type volumeRoutes struct{ *server }

var toMounts = routing.Rule{Node: routing.MountsNode, Region: routing.SandboxRegion}

func (s volumeRoutes) register() {
	register(s, s.createVolume, route{
		ID: "createVolume", Pattern: "POST /volumes", Status: http.StatusCreated,
		Scope: apikey.Sandboxes, Routing: routing.NewVolume,
		Summary: "Make an empty volume",
	})
	register(s, s.listVolumes, route{
		ID: "listVolumes", Pattern: "GET /volumes", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.ToVolumes,
		Summary: "List the project's volumes, and the host's folders that it may read",
	})
	register(s, s.getVolume, route{
		ID: "getVolume", Pattern: "GET /volumes/{volume}", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.ToVolumes,
		Summary: "Describe a volume",
	})
	register(s, s.resizeVolume, route{
		ID: "resizeVolume", Pattern: "PATCH /volumes/{volume}", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Summary: "Change a volume's size",
	})
	register(s, s.deleteVolume, route{
		ID: "deleteVolume", Pattern: "DELETE /volumes/{volume}", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Summary: "Delete a volume and its files",
	})
	register(s, s.setMounts, route{
		ID: "setMounts", Pattern: "PUT /sandboxes/{id}/mounts", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: toMounts,
		Summary: "Replace the mounts of a running or paused sandbox",
	})
}

func (s volumeRoutes) createVolume(ctx context.Context, in *body[CreateVolume]) (*body[Volume], error) {
	status, err := s.Volumes.Create(ctx, projectOf(ctx), in.Body.Name, in.Body.SizeMiB)
	return reply(describeVolume(status)), err
}

func (s volumeRoutes) listVolumes(ctx context.Context, _ *empty) (*body[VolumeList], error) {
	all := s.Volumes.List(projectOf(ctx))
	return reply(VolumeList{Volumes: api.Map(all, describeVolume)}), nil
}

func (s volumeRoutes) getVolume(ctx context.Context, in *InVolume) (*body[Volume], error) {
	status, err := s.Volumes.Get(projectOf(ctx), in.Volume)
	return reply(describeVolume(status)), err
}

type resizeVolumeInput struct {
	InVolume
	Body ResizeVolume
}

func (s volumeRoutes) resizeVolume(ctx context.Context, in *resizeVolumeInput) (*body[Volume], error) {
	status, err := s.Volumes.Resize(ctx, projectOf(ctx), in.Volume, in.Body.SizeMiB)
	return reply(describeVolume(status)), err
}

type deleteVolumeInput struct {
	InVolume
	Force bool `query:"force" doc:"Even if it is mounted. Those sandboxes go on, and find the mount stale"`
}

func (s volumeRoutes) deleteVolume(ctx context.Context, in *deleteVolumeInput) (*empty, error) {
	return nil, s.Volumes.Delete(ctx, projectOf(ctx), in.Volume, in.Force)
}

type setMountsInput struct {
	InSandbox
	Body MountList
}

func (s volumeRoutes) setMounts(ctx context.Context, in *setMountsInput) (*body[Sandbox], error) {
	record, err := s.Settings.SetMounts(ctx, projectOf(ctx), in.ID, mountsOf(in.Body.Mounts))
	return s.replySandbox(ctx, record, err)
}

func describeMount(m sandbox.Mount) Mount {
	return Mount{Volume: m.Volume, Path: m.Path, ReadOnly: m.ReadOnly}
}

func describeVolume(v volume.Status) Volume {
	return Volume{ID: v.ID, Name: v.Name, SizeMiB: v.SizeMiB, UsedBytes: v.UsedBytes, Host: v.Host, CreatedAt: v.CreatedAt}
}

func mountsOf(asked []Mount) (mounts []sandbox.Mount) {
	for _, m := range asked {
		mounts = append(mounts, sandbox.Mount{Volume: m.Volume, Path: m.Path, ReadOnly: m.ReadOnly})
	}
	return mounts
}
