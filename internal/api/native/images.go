package native

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/image/builtin"
	"ramet/internal/image/imagecache"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
)

// Login is one at a registry. It has a username and a password, or one of the tokens.
type Login struct {
	Username      string `json:"username,omitempty"`
	Password      string `json:"password,omitempty"`
	IdentityToken string `json:"identity_token,omitempty" doc:"What Docker stores as identitytoken: a refresh token for the registry's token service"`
	RegistryToken string `json:"registry_token,omitempty" doc:"What Docker stores as registrytoken: a bearer token for the registry itself"`
}

// Logins is the part of a request that may lead to a pull.
type Logins struct {
	RegistryLogins map[string]Login `json:"registry_logins,omitempty" doc:"By registry, such as ghcr.io. They are not stored"`
}

// PullImage is the request to fetch an image, or to ask again what its tag stands for.
type PullImage struct {
	Image string `json:"image" maxLength:"4096"`
	Logins
	IfMissing bool `json:"if_missing,omitempty" doc:"Do nothing if it is here, as a create would"`
}

// Image describes one that has been pulled.
type Image struct {
	Reference string    `json:"reference"`
	Digest    string    `json:"digest"`
	Layers    int       `json:"layers"`
	SizeBytes int64     `json:"size_bytes" doc:"Unpacked, with what it shares"`
	Evicted   bool      `json:"evicted" doc:"Its next use fetches the same digest again"`
	PulledAt  time.Time `json:"pulled_at"`
}

// ImageList is one page of images, by reference.
type ImageList struct {
	Images    []Image `json:"images"`
	DiskBytes int64   `json:"disk_bytes" doc:"What all the project's images, templates and cached steps take together"`
	Next      string  `json:"next,omitempty" doc:"Pass this as after to get the next page"`
}

// LayerProgress says how far one layer of a pull has come.
type LayerProgress struct {
	Layer  int   `json:"layer"`
	Layers int   `json:"layers"`
	Bytes  int64 `json:"bytes"`
	Total  int64 `json:"total" doc:"Zero if it is not known"`
	Done   bool  `json:"done"`
	Cached bool  `json:"cached"`
}

// ProgressEvent is one line of a pull or a build. The last is image, template or failure.
type ProgressEvent struct {
	Type     string         `json:"type" enum:"layer,step,output,image,template,failure,keepalive"`
	Layer    *LayerProgress `json:"layer,omitempty"`
	Text     string         `json:"text,omitempty"`
	Image    *Image         `json:"image,omitempty"`
	Template *Template      `json:"template,omitempty"`
	Error    *Error         `json:"error,omitempty"`
}

// ByName is the query of a list that is in the order of its names.
type ByName struct {
	After string `query:"after" maxLength:"4096"`
	Limit int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

type imageRoutes struct{ *server }

func (s imageRoutes) register() {
	s.registerExport()
	register(s, s.pullImage, route{
		ID: "pullImage", Pattern: "POST /images/pull", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.Anywhere,
		Response: eventsResponse[ProgressEvent],
		Summary:  "Pull an image, and stream the progress",
	})
	register(s, s.pullImages, route{
		ID: "pullImages", Pattern: "POST /images/pull-list", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.Anywhere,
		Response: eventsResponse[PullListEvent],
		Summary:  "Pull a list of images, and stream the progress and each image's result",
	})
	register(s, s.listImages, route{
		ID: "listImages", Pattern: "GET /images", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.Anywhere,
		Summary: "List the project's images",
	})
	register(s, s.deleteImage, route{
		ID: "deleteImage", Pattern: "DELETE /images", Status: http.StatusNoContent,
		Scope: apikey.All, Routing: routing.Anywhere,
		Summary: "Forget an image, and free what nothing else needs of it",
	})
}

func (s imageRoutes) pullImage(ctx context.Context, in *body[PullImage]) (*huma.StreamResponse, error) {
	// The errors of send are dropped, since a client that has gone ends ctx.
	return eventStream(func(send func(any) error) {
		report := func(p imagecache.Progress) { _ = send(layerEvent(p)) }
		record, err := s.Images.Pull(ctx, projectOf(ctx), imagecache.PullRequest{
			Reference: in.Body.Image,
			Access:    in.Body.access(callerOf(ctx)),
			Refresh:   !in.Body.IfMissing,
			WantsData: !in.Body.IfMissing,
			Watch:     report,
		})
		if err != nil {
			_ = send(ProgressEvent{Type: "failure", Error: s.fail(ctx, err)})
			return
		}
		_ = send(ProgressEvent{Type: "image", Image: new(s.describeImage(record))})
	}), nil
}

func (s imageRoutes) listImages(ctx context.Context, in *ByName) (*body[ImageList], error) {
	found, err := s.Images.List(ctx, projectOf(ctx), in.After, in.Limit+1)
	if err != nil {
		return nil, err
	}
	page, more := api.CutPage(found, in.Limit)
	list := ImageList{Images: api.Map(page, s.describeImage), DiskBytes: s.Images.Bytes(builtin.Scope(projectOf(ctx)))}
	if more {
		list.Next = page[in.Limit-1].Reference
	}
	return reply(list), nil
}

type deleteImageInput struct {
	Image string `query:"image" required:"true" maxLength:"4096"`
}

func (s imageRoutes) deleteImage(ctx context.Context, in *deleteImageInput) (*empty, error) {
	return nil, s.Images.Forget(ctx, projectOf(ctx), in.Image)
}

func (s imageRoutes) describeImage(r imagecache.Record) Image {
	return Image{Reference: r.Reference, Digest: r.Digest, Layers: r.Layers, SizeBytes: r.Bytes, Evicted: !s.Images.IsHere(r), PulledAt: r.PulledAt}
}

func (l Logins) access(caller api.Caller) sandbox.Access {
	access := sandbox.Access{Admin: caller.Admin, Credentials: make(map[string]sandbox.Credential)}
	for registry, login := range l.RegistryLogins {
		access.Credentials[registry] = sandbox.Credential(login)
	}
	return access
}

func layerEvent(p imagecache.Progress) ProgressEvent {
	if p.Notice != "" {
		return ProgressEvent{Type: "output", Text: p.Notice + "\n"}
	}
	layer := LayerProgress{Layer: p.Layer, Layers: p.Layers, Bytes: p.Bytes, Total: p.Total, Done: p.Done, Cached: p.Cached}
	return ProgressEvent{Type: "layer", Layer: &layer}
}
