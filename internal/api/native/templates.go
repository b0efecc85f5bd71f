package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/image/template"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
)

// Startup is what runs before a template's snapshot is taken. Each probe that is given must succeed.
type Startup struct {
	Command      string `json:"command,omitempty" doc:"A shell line, which runs on in every sandbox as the process start"`
	ReadyPort    int    `json:"ready_port,omitempty"`
	ReadyPath    string `json:"ready_path,omitempty" doc:"A GET of this at ready_port must answer below 400"`
	ReadyCommand string `json:"ready_command,omitempty"`
	TimeoutMS    int    `json:"timeout_ms,omitempty" doc:"Default: a minute. A stack gets this long too, or by default five minutes"`
	Copies       bool   `json:"copies,omitempty" doc:"Have sandboxes be copies of one run, even if that leaves programs running. They then share those programs' keys, and the random state of all but Python and Node"`

	UseEntrypoint bool `json:"use_entrypoint,omitempty" doc:"For a build: start its ENTRYPOINT and CMD, and probe with its HEALTHCHECK. command then replaces CMD, and ready_command HEALTHCHECK. The template shows the resulting lines"`
}

func (s Startup) settings() sandbox.Startup {
	return sandbox.Startup{
		Command:       s.Command,
		ReadyPort:     s.ReadyPort,
		ReadyPath:     s.ReadyPath,
		ReadyCommand:  s.ReadyCommand,
		TimeoutMS:     s.TimeoutMS,
		Copies:        s.Copies,
		UseEntrypoint: s.UseEntrypoint,
	}
}

func describeStartup(s sandbox.Startup) Startup {
	return Startup{Command: s.Command, ReadyPort: s.ReadyPort, ReadyPath: s.ReadyPath, ReadyCommand: s.ReadyCommand, TimeoutMS: s.TimeoutMS, Copies: s.Copies}
}

// TemplateSettings are a template's, besides its files.
type TemplateSettings struct {
	Start     Startup `json:"start,omitzero" required:"false"`
	CPUs      int     `json:"cpus,omitempty" doc:"The size of its sandboxes, unless they ask for another"`
	MemoryMiB int     `json:"memory_mib,omitempty"`
	DiskMiB   int     `json:"disk_mib,omitempty"`
	Isolation string  `json:"isolation,omitempty" enum:"gvisor,microvm"`
	Pool      int     `json:"pool,omitempty" doc:"How many sandboxes to keep ready"`
}

func (s TemplateSettings) settings() template.Settings {
	return template.Settings{Startup: s.Start.settings(), CPUs: s.CPUs, MemoryMiB: s.MemoryMiB, DiskMiB: s.DiskMiB, Isolation: s.Isolation, Pool: s.Pool}
}

// BuildStep has one of run, copy with to, env, workdir and user.
type BuildStep struct {
	Run     string            `json:"run,omitempty"`
	Copy    []string          `json:"copy,omitempty"`
	To      string            `json:"to,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	WorkDir string            `json:"workdir,omitempty"`
	User    string            `json:"user,omitempty"`
}

// Compose is a stack of containers, which runs in each sandbox of a template.
type Compose struct {
	Files []string `json:"files,omitempty" doc:"Paths in the build's context. Default: what docker compose finds there by itself"`
}

// BuildSecrets are for a build's steps. The server keeps them only in memory, and only while the build runs.
type BuildSecrets struct {
	Secrets map[string][]byte   `json:"secrets,omitempty" doc:"For RUN --mount=type=secret, by id, in base64"`
	SSH     map[string][]string `json:"ssh,omitempty" doc:"For RUN --mount=type=ssh: the text of private keys without a passphrase, by id. A mount without an id takes default"`
}

// BuildTemplate is the request for a build. It has a dockerfile, or from and steps, or only compose.
type BuildTemplate struct {
	Tags          []string          `json:"tags,omitempty" doc:"More tags for the same name"`
	Dockerfile    string            `json:"dockerfile,omitempty"`
	From          string            `json:"from,omitempty" doc:"An image, or template:NAME. Default: template:base, or with compose template:docker"`
	Steps         []BuildStep       `json:"steps,omitempty"`
	Compose       *Compose          `json:"compose,omitempty" doc:"After any other steps, copy the whole context to /app, and pull and build the images of its Compose files"`
	Args          map[string]string `json:"args,omitempty" doc:"Values for ARG"`
	NamedContexts map[string]string `json:"named_contexts,omitempty" doc:"Replace stages and images by name. Each is docker-image://REFERENCE, template:NAME, or the URL of a git repository or a file"`
	Target        string            `json:"target,omitempty" doc:"The stage to stop at"`
	NoCache       bool              `json:"no_cache,omitempty"`
	Pull          bool              `json:"pull,omitempty" doc:"Ask again what the base images' tags stand for"`
	Network       *Network          `json:"network,omitempty" doc:"That of the steps. The template keeps its rules and limits, for its start command and its sandboxes. Default: those of a template in FROM"`

	Dockerignore *string `json:"dockerignore,omitempty" doc:"The text of an ignore file, in place of any in the context"`
	BuildSecrets
	Logins
	TemplateSettings
}

// Template describes one tag of a template.
type Template struct {
	Name string `json:"name" doc:"NAME:TAG"`
	TemplateSettings
	SizeBytes int64     `json:"size_bytes" doc:"Unpacked, with what it shares"`
	BuiltAt   time.Time `json:"built_at"`
	Network   Network   `json:"network,omitzero" required:"false" doc:"The rules and limits that its start command has, and its sandboxes inherit"`
	Compose   *Compose  `json:"compose,omitempty" doc:"Set if its sandboxes run a stack"`
}

// TemplateList is one page of templates, by name.
type TemplateList struct {
	Templates []Template `json:"templates"`
	Next      string     `json:"next,omitempty" doc:"Pass this as after to get the next page"`
}

// UpdateTemplate changes a template.
type UpdateTemplate struct {
	Pool int `json:"pool" minimum:"0" maximum:"256"`
}

// TagTemplate is the request for another name.
type TagTemplate struct {
	Name string `json:"name" doc:"NAME or NAME:TAG. One that exists is moved"`
}

// InTemplate is the part of a route that names a template.
type InTemplate struct {
	Name string `path:"name" doc:"NAME or NAME:TAG"`
}

type templateRoutes struct{ *server }

func (s templateRoutes) register() {
	register(s, s.listTemplates, route{
		ID: "listTemplates", Pattern: "GET /templates", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.Anywhere,
		Summary: "List the project's own templates",
	})
	register(s, s.getTemplate, route{
		ID: "getTemplate", Pattern: "GET /templates/{name}", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.Anywhere,
		Summary: "Describe a template",
	})
	register(s, s.updateTemplate, route{
		ID: "updateTemplate", Pattern: "PATCH /templates/{name}", Status: http.StatusOK,
		Scope: apikey.All, Routing: routing.ChangesTemplates,
		Summary: "Change the size of a template's pool",
	})
	register(s, s.tagTemplate, route{
		ID: "tagTemplate", Pattern: "POST /templates/{name}/tags", Status: http.StatusCreated,
		Scope: apikey.All, Routing: routing.ChangesTemplates,
		Summary: "Give a template another name or tag",
	})
	register(s, s.deleteTemplate, route{
		ID: "deleteTemplate", Pattern: "DELETE /templates/{name}", Status: http.StatusNoContent,
		Scope: apikey.All, Routing: routing.ChangesTemplates,
		Summary: "Delete one tag of a template",
	})
}

func (s templateRoutes) listTemplates(ctx context.Context, in *ByName) (*body[TemplateList], error) {
	found := s.Templates.List(projectOf(ctx), in.After, in.Limit+1)
	page, more := api.CutPage(found, in.Limit)
	list := TemplateList{Templates: api.Map(page, describeTemplate)}
	if more {
		list.Next = page[in.Limit-1].Name
	}
	return reply(list), nil
}

func (s templateRoutes) getTemplate(ctx context.Context, in *InTemplate) (*body[Template], error) {
	record, err := s.Templates.Get(projectOf(ctx), in.Name)
	return reply(describeTemplate(record)), err
}

type updateTemplateInput struct {
	InTemplate
	Body UpdateTemplate
}

func (s templateRoutes) updateTemplate(ctx context.Context, in *updateTemplateInput) (*body[Template], error) {
	record, err := s.Templates.SetPool(ctx, projectOf(ctx), in.Name, in.Body.Pool)
	return reply(describeTemplate(record)), err
}

type tagTemplateInput struct {
	InTemplate
	Body TagTemplate
}

func (s templateRoutes) tagTemplate(ctx context.Context, in *tagTemplateInput) (*body[Template], error) {
	record, err := s.Templates.Tag(ctx, projectOf(ctx), in.Name, in.Body.Name)
	return reply(describeTemplate(record)), err
}

func (s templateRoutes) deleteTemplate(ctx context.Context, in *InTemplate) (*empty, error) {
	return nil, s.Templates.Delete(ctx, projectOf(ctx), in.Name)
}

func describeTemplate(r template.Record) Template {
	described := Template{
		Name: r.Name,
		TemplateSettings: TemplateSettings{
			Start: describeStartup(r.Startup), CPUs: r.CPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB, Isolation: r.Isolation, Pool: r.Pool,
		},
		SizeBytes: r.Bytes,
		BuiltAt:   r.BuiltAt,
		Network:   describeNetwork(r.Egress.Network()),
	}
	if stack := r.Defaults.Stack; stack != nil {
		described.Compose = &Compose{Files: stack.Files}
	}
	return described
}
