package native

import (
	"context"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/image/imagecache"
	"ramet/internal/sys/errdefs"
)

// PullImages is the request to pull several images. One that fails does not stop the others.
type PullImages struct {
	Images []string `json:"images" minItems:"1" maxItems:"5000"`
	Logins
	IfMissing bool `json:"if_missing,omitempty" doc:"Ask no registry about an image that is here"`
}

// PullResult has the image, or why its pull has failed.
type PullResult struct {
	Reference string `json:"reference" doc:"As it was given"`
	Image     *Image `json:"image,omitempty"`
	Error     *Error `json:"error,omitempty"`
}

// PullListEvent is one line of the pull of a list. The last is results or failure.
type PullListEvent struct {
	Type      string         `json:"type" enum:"layer,output,result,results,failure,keepalive"`
	Reference string         `json:"reference,omitempty" doc:"The image that the event is about, as it was given"`
	Layer     *LayerProgress `json:"layer,omitempty"`
	Text      string         `json:"text,omitempty"`
	Result    *PullResult    `json:"result,omitempty"`
	Results   []PullResult   `json:"results,omitempty" doc:"In the order of the request. An image is evicted here if later ones have needed its room"`
	Error     *Error         `json:"error,omitempty"`
}

func (s imageRoutes) pullImages(ctx context.Context, in *body[PullImages]) (*huma.StreamResponse, error) {
	references := in.Body.Images
	if slices.ContainsFunc(references, func(reference string) bool { return len(reference) > maxReferenceBytes }) {
		return nil, errdefs.Field("images", "each may have up to %d bytes", maxReferenceBytes)
	}
	// The errors of send are dropped, since a client that has gone ends ctx.
	return eventStream(func(send func(any) error) {
		results := make([]PullResult, len(references))
		pulled := make(map[int]imagecache.Record)
		s.Images.PullList(ctx, projectOf(ctx), imagecache.ListRequest{
			References: references,
			Access:     in.Body.access(callerOf(ctx)),
			Refresh:    !in.Body.IfMissing,
			Watch: func(i int, progress imagecache.Progress) {
				event := layerEvent(progress)
				_ = send(PullListEvent{Type: event.Type, Reference: references[i], Layer: event.Layer, Text: event.Text})
			},
			Finish: func(i int, record imagecache.Record, err error) {
				results[i] = s.pullResult(ctx, references[i], record, err)
				if err == nil {
					pulled[i] = imagecache.Record{Image: record.Image}
				}
				_ = send(PullListEvent{Type: "result", Reference: references[i], Result: &results[i]})
			},
		})
		if ctx.Err() != nil {
			_ = send(PullListEvent{Type: "failure", Error: s.fail(ctx, context.Cause(ctx))})
			return
		}
		for i, record := range pulled {
			results[i].Image.Evicted = !s.Images.IsHere(record)
		}
		_ = send(PullListEvent{Type: "results", Results: results})
	}), nil
}

// maxReferenceBytes is the same as for a single image.
const maxReferenceBytes = 4096

func (s imageRoutes) pullResult(ctx context.Context, reference string, record imagecache.Record, err error) PullResult {
	if err != nil {
		return PullResult{Reference: reference, Error: s.fail(ctx, err)}
	}
	return PullResult{Reference: reference, Image: new(s.describeImage(record))}
}
