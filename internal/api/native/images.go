package native

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/image/builtin"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
)

// Login is one at a registry.
type Login struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

// Logins is the part of a request that may lead to a pull.
type Logins struct {
	RegistryLogins map[string]Login `json:"registry_logins,omitempty" doc:"By registry, such as ghcr.io. They are not stored"`
}

func (l Logins) access(ctx context.Context) sandbox.Access {
	access := sandbox.Access{Admin: keyOf(ctx).Admin, Credentials: make(map[string]sandbox.Credential)}
	for registry, login := range l.RegistryLogins {
		access.Credentials[registry] = sandbox.Credential(login)
	}
	return access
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

func (s *server) describeImage(r imagecache.Record) Image {
	return Image{r.Reference, r.Digest, r.Layers, r.Bytes, !s.Images.IsHere(r), r.PulledAt}
}

func layerEvent(p imagecache.Progress) ProgressEvent {
	return ProgressEvent{Type: "layer", Layer: new(LayerProgress(p))}
}

func (s *server) failureEvent(ctx context.Context, err error) ProgressEvent {
	noteOutcome(ctx, nil, err)
	return ProgressEvent{Type: "failure", Error: s.publicError(ctx, err)}
}

func (s *server) registerImages() {
	route(s, withEvents[ProgressEvent](s, operation("pullImage", http.MethodPost, "/images/pull", http.StatusOK, "Pull an image, and stream the progress")),
		func(ctx context.Context, in *struct{ Body PullImage }) (*huma.StreamResponse, error) {
			return eventStream(func(send func(any) error) { // A client that has gone ends ctx.
				desk := s.Images.Desk(keyOf(ctx).Project)
				defer desk.Close()
				record, err := desk.Get(ctx, in.Body.Image, in.Body.access(ctx), !in.Body.IfMissing, func(p imagecache.Progress) { _ = send(layerEvent(p)) })
				if err != nil {
					_ = send(s.failureEvent(ctx, err))
				} else {
					_ = send(ProgressEvent{Type: "image", Image: new(s.describeImage(record))})
				}
			}), nil
		})
	route(s, operation("listImages", http.MethodGet, "/images", http.StatusOK, "List the project's images"),
		func(ctx context.Context, in *ByName) (*body[ImageList], error) {
			records, err := s.Images.List(ctx, keyOf(ctx).Project, in.After, in.Limit+1)
			list := ImageList{Images: api.Map(records[:min(len(records), in.Limit)], s.describeImage), DiskBytes: s.Images.Bytes(builtin.Scope(keyOf(ctx).Project))}
			if len(records) > in.Limit {
				list.Next = records[in.Limit-1].Reference
			}
			return &body[ImageList]{list}, err
		})
	route(s, operation("deleteImage", http.MethodDelete, "/images", http.StatusNoContent, "Forget an image, and free what nothing else needs of it"),
		func(ctx context.Context, in *struct {
			Image string `query:"image" required:"true" maxLength:"4096"`
		}) (*struct{}, error) {
			return nil, s.Images.Forget(ctx, keyOf(ctx).Project, in.Image)
		})
}
