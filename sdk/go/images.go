package ramet

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"time"
)

// Login is one at a registry. The server does not store it.
type Login struct {
	Username string `json:"username"`
	Password string `json:"password"`
	// IdentityToken and RegistryToken are what Docker stores under those names. Either takes the place of the password.
	IdentityToken string `json:"identity_token,omitempty"`
	RegistryToken string `json:"registry_token,omitempty"`
}

// Image describes one that has been pulled.
type Image struct {
	Reference string `json:"reference"`
	Digest    string `json:"digest"`
	Layers    int    `json:"layers"`
	// SizeBytes is unpacked, with what it shares.
	SizeBytes int64 `json:"size_bytes"`
	// Evicted means that its next use fetches the same digest again.
	Evicted  bool      `json:"evicted"`
	PulledAt time.Time `json:"pulled_at"`
}

// LayerProgress says how far one layer of a pull has come. Total is zero if it is not known.
type LayerProgress struct {
	Layer  int   `json:"layer"`
	Layers int   `json:"layers"`
	Bytes  int64 `json:"bytes"`
	Total  int64 `json:"total"`
	Done   bool  `json:"done"`
	Cached bool  `json:"cached"`
}

// Progress is an event of a pull or a build.
type Progress struct {
	// Type is layer, step or output, or in PullList also result.
	Type  string         `json:"type"`
	Layer *LayerProgress `json:"layer,omitempty"`
	Text  string         `json:"text,omitempty"`
	// Reference and Result are only for PullList. Reference is the image that the event is about.
	Reference string      `json:"reference,omitempty"`
	Result    *PullResult `json:"result,omitempty"`
}

// PullOptions describes a pull.
type PullOptions struct {
	// RegistryLogins are by registry, such as ghcr.io.
	RegistryLogins map[string]Login `json:"registry_logins,omitempty"`
	// IfMissing does nothing if the image is there, as a create would.
	IfMissing bool           `json:"if_missing,omitempty"`
	Progress  func(Progress) `json:"-"`
}

// Pull fetches an image, or asks again what its tag stands for.
func (c *Client) Pull(ctx context.Context, image string, options PullOptions) (Image, error) {
	last, err := c.follow(ctx, options.Progress, request{method: http.MethodPost, path: api + "/images/pull", repeatable: true, json: struct {
		Image string `json:"image"`
		PullOptions
	}{image, options}})
	return last.Image, err
}

// PullResult has an image of a list, or why its pull has failed.
type PullResult struct {
	// Reference is as it was given.
	Reference string `json:"reference"`
	Image     *Image `json:"image,omitempty"`
	Error     *Error `json:"error,omitempty"`
}

// PullList pulls up to 5,000 images, and returns their results in the same order. An image that fails does not fail the call.
func (c *Client) PullList(ctx context.Context, images []string, options PullOptions) ([]PullResult, error) {
	last, err := c.follow(ctx, options.Progress, request{method: http.MethodPost, path: api + "/images/pull-list", repeatable: true, json: struct {
		Images []string `json:"images"`
		PullOptions
	}{images, options}})
	return last.Results, err
}

type progressEvent struct {
	Progress
	Results  []PullResult `json:"results"`
	Image    Image        `json:"image"`
	Template Template     `json:"template"`
	Error    *Error       `json:"error"`
}

// follow returns the last event.
func (c *Client) follow(ctx context.Context, watch func(Progress), r request) (last progressEvent, err error) {
	err = c.retrying(ctx, r, func() error {
		response, err := c.once(ctx, r)
		if err == nil {
			last, err = readProgress(ctx, response.Body, watch)
		}
		return err
	})
	return last, err
}

func readProgress(ctx context.Context, body io.ReadCloser, watch func(Progress)) (progressEvent, error) {
	defer body.Close()
	for events := json.NewDecoder(body); ; {
		var event progressEvent
		switch err := events.Decode(&event); {
		case err != nil:
			return event, cmp.Or(ctx.Err(), connectionError(err))
		case event.Error != nil:
			return event, event.Error
		case event.Type == "image" || event.Type == "template" || event.Type == "results":
			_, _ = io.Copy(io.Discard, body) // This lets the connection be used again.
			return event, nil
		case watch != nil && event.Type != "keepalive":
			watch(event.Progress)
		}
	}
}

// Images lists the project's, by reference.
func (c *Client) Images(ctx context.Context) ([]Image, error) {
	return listAll[Image](ctx, c, "/images", "images", nil)
}

// ImageBytes returns the disk space that all the project's images, templates and cached steps take together.
func (c *Client) ImageBytes(ctx context.Context) (int64, error) {
	var list struct {
		DiskBytes int64 `json:"disk_bytes"`
	}
	err := c.call(ctx, request{method: http.MethodGet, path: api + "/images", query: url.Values{"limit": {"1"}}}, &list)
	return list.DiskBytes, err
}

// DeleteImage forgets an image. Sandboxes, snapshots and templates keep what they need of it.
func (c *Client) DeleteImage(ctx context.Context, image string) error {
	return c.call(ctx, request{method: http.MethodDelete, path: api + "/images", query: url.Values{"image": {image}}}, nil)
}

// ExportImageOptions describes an image archive.
type ExportImageOptions struct {
	// Tag is the name under which Docker loads the image. It defaults to the image's own, if Docker allows that.
	Tag string
}

// ExportImage reads a template, or else an image that has been pulled, as an OCI archive that Docker can load.
func (c *Client) ExportImage(ctx context.Context, image string, options ExportImageOptions) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: api + "/images/export", query: queryOf("image", image, "tag", options.Tag)})
}
