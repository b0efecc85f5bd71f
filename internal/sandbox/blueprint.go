package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"io"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// Source names what a sandbox is made from: a template, or an image.
type Source struct {
	Template, Image string
	Access          `json:"-"`
}

// BuildLabel stands for the template of a sandbox that runs a build's step. None outlives its server.
const BuildLabel = "(build)"

// Access is what a caller brings to get at images.
type Access struct {
	// Admin lets it name a path on the server, and use the server's own registry credentials.
	Admin bool
	// Credentials are by registry.
	Credentials map[string]Credential
}

// Credential is a login at a registry.
type Credential struct{ Username, Password string }

// TemplateSpec is all that a template's snapshot is made from.
type TemplateSpec struct {
	// Image is the path of its root file system.
	Image    string
	Defaults guest.Defaults
	Startup  Startup
	// A request takes these unless it has its own. Startup runs under Egress.
	Resources Resources
	Egress    Egress

	preload, warmUp string
	builtIn         bool
}

// Catalog has the projects' own images and templates.
type Catalog interface {
	// Find pulls an image if need be. That stays on the disk until release is called.
	Find(ctx context.Context, project string, source Source) (_ TemplateSpec, release func(), err error)
	// Peek returns what is known without fetching anything, which may be nothing.
	Peek(ctx context.Context, project string, source Source) TemplateSpec
}

func (b TemplateSpec) kind(project string, shape Resources) kind {
	defaults, _ := json.Marshal(b.Defaults) // Plain data always encodes, and maps come out sorted.
	k := kind{image: b.Image, defaults: string(defaults), startup: b.Startup, preload: b.preload, warmUp: b.warmUp, builtIn: b.builtIn, shape: shape}
	if b.Startup != (Startup{}) {
		k.project = project
		k.egress = b.Egress.key()
	}
	return k
}

// IsBuiltIn reports whether a template is one of the server's own.
func (m *Manager) IsBuiltIn(name string) bool { return m.config.Templates[name].Image != nil }

// BuiltIn returns one of the server's own templates. The first call on a host may take minutes.
func (m *Manager) BuiltIn(ctx context.Context, name string) (TemplateSpec, error) {
	image, err := m.imageOf(ctx, name)
	t := m.config.Templates[name]
	return TemplateSpec{
		Image: image, Defaults: guest.Defaults{User: t.User, Env: t.Env}, Startup: t.Startup, Resources: t.shape(), preload: t.Preload, warmUp: t.WarmUp, builtIn: true,
	}, err
}

func (m *Manager) blueprintFor(ctx context.Context, project string, request CreateRequest) (b TemplateSpec, release func(), err error) {
	switch {
	case request.Snapshot != "":
		b.Defaults = request.defaults
		b.Egress = request.egress
	case request.Spec != nil:
		b = *request.Spec
	case m.IsBuiltIn(request.Template):
		b, err = m.BuiltIn(ctx, request.Template)
	default:
		return m.config.Catalog.Find(ctx, project, request.Source)
	}
	return b, func() {}, err
}

func (m *Manager) takeSizeOf(b TemplateSpec, project string, r *CreateRequest) {
	quota, _ := m.config.Quotas.Get(project)
	r.Isolation = cmp.Or(r.Isolation, b.Resources.Isolation, quota.Isolation)
	r.CPUs, r.MemoryMiB, r.DiskMiB = cmp.Or(r.CPUs, b.Resources.CPUs), cmp.Or(r.MemoryMiB, b.Resources.MemoryMiB), cmp.Or(r.DiskMiB, b.Resources.DiskMiB)
}

// Complete returns the size that a blueprint's sandboxes get, or why they can get none.
func (m *Manager) Complete(b TemplateSpec) (Resources, error) { return m.completeFor("", b) }

func (m *Manager) completeFor(project string, b TemplateSpec) (Resources, error) {
	var request CreateRequest
	m.takeSizeOf(b, project, &request)
	err := cmp.Or(request.normalize(m.config.Limits), CheckDefaults(b.Defaults), b.Startup.check(), b.Egress.Network().check())
	return request.Resources, err
}

// CheckDefaults refuses those that are past the limits.
func CheckDefaults(d guest.Defaults) error {
	if len(d.User) > 200 || len(d.Dir) > 4096 {
		return errdefs.New(errdefs.Invalid, "its user or its working directory is too long")
	}
	return checkEnv(d.Env)
}

// Try takes a blueprint's snapshot, which shows that it boots and becomes ready.
func (m *Manager) Try(ctx context.Context, project string, b TemplateSpec) error {
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return err
	}
	defer done()
	shape, err := m.completeFor(project, b)
	if err := cmp.Or(err, m.awaitPrepared(ctx)); err != nil {
		return err
	}
	t, err := m.acquireAdmitted(ctx, project, b.kind(project, shape))
	if err == nil {
		m.source.Load().templates.release(t)
	}
	return err
}

// acquireAdmitted waits for room to boot a template, for no create that has been admitted.
func (m *Manager) acquireAdmitted(ctx context.Context, project string, k kind) (*template, error) {
	if err := m.config.Runtime.Offer(ctx, k.shape.Isolation); err != nil {
		return nil, err
	} else if err := m.admit(ctx, project, k.shape); err != nil {
		return nil, err
	}
	defer m.vacate(project, k.shape)
	return m.source.Load().templates.acquire(ctx, k)
}

// ForgetIdleTemplates drops the snapshots of an image, or with none of all, that are kept only in case.
func (m *Manager) ForgetIdleTemplates(image string) {
	if s := m.source.Load(); s != nil {
		s.templates.forget(image)
	}
}

// WriteLayer writes all that a sandbox has changed, as a layer for its image.
func (m *Manager) WriteLayer(ctx context.Context, project, id string, w io.Writer) error {
	_, saved, err := m.capture(ctx, project, id, true)
	if err != nil {
		return err
	}
	defer saved.Close()
	return m.config.Snapshots.WriteLayer(ctx, saved, w)
}
