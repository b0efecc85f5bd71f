package native

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/fleet/routing"
	"ramet/internal/image/template"
	"ramet/internal/project/apikey"
)

func (s imageRoutes) registerExport() {
	register(s, s.exportImage, route{
		ID: "exportImage", Pattern: "GET /images/export", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.Anywhere,
		Response: bytesResponse(tarArchive),
		Summary:  "Read a template or a pulled image as an OCI archive, which Docker can load",
	})
}

type exportImageInput struct {
	Image string `query:"image" required:"true" maxLength:"4096" doc:"A template, or else an image that has been pulled. template:NAME is always a template"`
	Tag   string `query:"tag" maxLength:"4096" doc:"The name under which Docker loads it. Default: its own, if Docker allows that"`
}

func (s imageRoutes) exportImage(ctx context.Context, in *exportImageInput) (*huma.StreamResponse, error) {
	request := template.ExportRequest{Source: in.Image, Tag: in.Tag, Access: Logins{}.access(callerOf(ctx))}
	write, err := s.Templates.Export(ctx, projectOf(ctx), request)
	return streamedBytes(write, tarArchive), err
}
