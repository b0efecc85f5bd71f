package template

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/ociarchive"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// exportTimeout bounds how long a slow reader can keep one of its project's turns.
const exportTimeout = 2 * time.Hour

// ExportRequest asks for an image archive.
type ExportRequest struct {
	// Source is template:NAME, or else a template or a pulled image. If both have the name, it is the template.
	Source string
	// Tag is the name under which Docker loads the image. It defaults to the source's, if Docker allows that name.
	Tag    string
	Access sandbox.Access
}

// Export finds a template or a pulled image, and returns the function that writes it as an OCI archive, which must be called.
//
// The archive has the merged files as one layer. A stored layer would mean something else to Docker than it does
// here, for example if it leaves out a directory above its files, and it may hold files that a later one deletes.
func (c *Catalog) Export(ctx context.Context, project string, request ExportRequest) (write func(io.Writer) error, _ error) {
	tag, isValid := ociarchive.ParseTag(request.Tag)
	if request.Tag != "" && !isValid {
		return nil, errdefs.Field("tag", "%.200q is not a name that Docker allows, such as web:v1 or ghcr.io/team/web", request.Tag)
	}
	e := &export{catalog: c, project: project, pins: c.images.NewPinSet(project)}
	ctx, e.cancel = context.WithTimeout(ctx, exportTimeout)
	image, err := e.open(ctx, request)
	if err != nil {
		e.close()
		return nil, err
	}
	if request.Tag != "" {
		image.Tag = tag
	}
	return func(w io.Writer) error {
		defer e.close()
		return ociarchive.Write(w, image)
	}, nil
}

// export holds what one archive is written from.
type export struct {
	catalog *Catalog
	project string
	pins    *imagecache.PinSet
	cancel  func()
	// merger is nil until the export has its turn.
	merger *imagecache.Merger
}

func (e *export) close() {
	if e.merger != nil {
		e.merger.Close()
	}
	e.pins.Close()
	e.cancel()
}

func (e *export) open(ctx context.Context, request ExportRequest) (ociarchive.Image, error) {
	source, err := e.pinSource(ctx, request)
	if err != nil {
		return ociarchive.Image{}, err
	}
	layers, err := e.pins.LayersOf(source.Image)
	if err != nil {
		return ociarchive.Image{}, err
	}
	e.merger, err = e.pins.NewExporter(ctx)
	if err != nil {
		return ociarchive.Image{}, err
	}
	tree, err := e.merger.Merge(layers)
	if err != nil {
		return ociarchive.Image{}, err
	}
	image := ociarchive.Image{
		Config:     source.Config.SpecOr(spelledOut(source.Defaults)),
		Created:    source.BuiltAt,
		WriteLayer: func(w io.Writer) error { return tree.WriteTar(ctx, w, "/", "/") },
	}
	image.Tag, _ = ociarchive.ParseTag(source.Name) // Without a tag, Docker knows the image by its id.
	return image, nil
}

// pinSource returns a record whose name is the source's.
func (e *export) pinSource(ctx context.Context, request ExportRequest) (Record, error) {
	c := e.catalog
	name, isTemplate := strings.CutPrefix(request.Source, "template:")
	if c.sandboxes.IsBuiltIn(name) {
		spec, err := c.sandboxes.BuiltIn(ctx, name)
		return Record{Name: name, Image: filepath.Base(spec.Image), Defaults: spec.Defaults}, err
	}
	if _, err := c.getToRun(e.project, name); err == nil || isTemplate {
		return c.pinTemplate(ctx, e.pins, e.project, name)
	}
	return e.pinPulled(ctx, request)
}

func (e *export) pinPulled(ctx context.Context, request ExportRequest) (Record, error) {
	_, err := e.catalog.images.Lookup(ctx, e.project, request.Source)
	if errdefs.Is(err, errdefs.NotFound) {
		message := fmt.Sprintf("image: the project has no template %.200q, and has pulled no such image", request.Source)
		return Record{}, &errdefs.Error{Code: errdefs.NotFound, Field: "image", Message: message}
	}
	if err != nil {
		return Record{}, err
	}
	pulled, err := e.pins.Get(ctx, imagecache.PullRequest{Reference: request.Source, Access: request.Access, WantsConfig: true})
	return Record{Name: pulled.Reference, Image: pulled.Image, Defaults: pulled.Defaults, Config: pulled.Config}, err
}

// spelledOut fills in the user that a built-in template leaves unsaid, and that user's home. To Docker, no user means root.
func spelledOut(defaults guest.Defaults) guest.Defaults {
	defaults.User = cmp.Or(defaults.User, sandbox.DefaultUser)
	homes := map[string]string{"root": "/root", sandbox.DefaultUser: "/home/" + sandbox.DefaultUser}
	defaults.Dir = cmp.Or(defaults.Dir, homes[defaults.User])
	return defaults
}
