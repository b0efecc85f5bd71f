package ramet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"
)

// Startup is what runs before a template's snapshot is taken. Each probe that is set must succeed.
type Startup struct {
	// Command runs on in every sandbox, as the process "start".
	Command   string `json:"command,omitempty"`
	ReadyPort int    `json:"ready_port,omitempty"`
	// ReadyPath must answer a GET at ReadyPort with a status below 400.
	ReadyPath    string `json:"ready_path,omitempty"`
	ReadyCommand string `json:"ready_command,omitempty"`
	// TimeoutMS defaults to a minute. A stack gets this long too, or by default five minutes.
	TimeoutMS int `json:"timeout_ms,omitempty"`
	// Copies has sandboxes be copies of one run. Otherwise a command that leaves programs running is run for each.
	Copies bool `json:"copies,omitempty"`
	// UseEntrypoint starts the build's ENTRYPOINT and CMD, and probes with its HEALTHCHECK. Command then replaces CMD, and ReadyCommand HEALTHCHECK.
	UseEntrypoint bool `json:"use_entrypoint,omitempty"`
}

// TemplateSettings are a template's, besides its files. Its sandboxes may ask for another size.
type TemplateSettings struct {
	Start     Startup `json:"start,omitzero"`
	CPUs      int     `json:"cpus,omitempty"`
	MemoryMiB int     `json:"memory_mib,omitempty"`
	DiskMiB   int     `json:"disk_mib,omitempty"`
	Isolation string  `json:"isolation,omitempty"`
	// Pool is how many sandboxes are kept ready.
	Pool int `json:"pool,omitempty"`
}

// Template describes one tag of a template.
type Template struct {
	// Name is NAME:TAG.
	Name string `json:"name"`
	TemplateSettings
	// SizeBytes is unpacked, with what it shares.
	SizeBytes int64     `json:"size_bytes"`
	BuiltAt   time.Time `json:"built_at"`
	// Network has the rules and limits that its start command has, and its sandboxes inherit.
	Network Network `json:"network,omitzero"`
	// Compose is set if its sandboxes run a stack.
	Compose *Compose `json:"compose,omitempty"`
}

// Compose is a stack of containers, which runs in each sandbox of a template.
type Compose struct {
	// Files are paths in the build's context. Without any, docker compose looks for its usual names.
	Files []string `json:"files,omitempty"`
}

// BuildStep has one of Run, Copy with To, Env, WorkDir and User.
type BuildStep struct {
	Run     string            `json:"run,omitempty"`
	Copy    []string          `json:"copy,omitempty"`
	To      string            `json:"to,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	WorkDir string            `json:"workdir,omitempty"`
	User    string            `json:"user,omitempty"`
}

// BuildOptions describes a build. It has a Dockerfile, or From and Steps, or only Compose.
type BuildOptions struct {
	// Tags are more for the same name.
	Tags       []string `json:"tags,omitempty"`
	Dockerfile string   `json:"dockerfile,omitempty"`
	// Dockerignore is the text of an ignore file, in place of any in the context.
	Dockerignore *string `json:"dockerignore,omitempty"`
	// From is an image, or template:NAME. It defaults to template:base, or with Compose to template:docker.
	From  string      `json:"from,omitempty"`
	Steps []BuildStep `json:"steps,omitempty"`
	// Compose follows any other steps. It copies the whole context to /app, and pulls and builds the stack's images.
	Compose *Compose `json:"compose,omitempty"`
	// Args are values for ARG, and Target the stage to stop at.
	Args   map[string]string `json:"args,omitempty"`
	Target string            `json:"target,omitempty"`
	// NamedContexts replace stages and images by name. Each is docker-image://REFERENCE, template:NAME or a URL.
	NamedContexts map[string]string `json:"named_contexts,omitempty"`
	// NoCache runs every step again, and Pull asks again what the base images' tags stand for.
	NoCache bool `json:"no_cache,omitempty"`
	Pull    bool `json:"pull,omitempty"`
	// Network is that of the steps. The template keeps its rules and limits.
	Network        Network          `json:"network,omitzero"`
	RegistryLogins map[string]Login `json:"registry_logins,omitempty"`
	// Secrets are for RUN --mount=type=secret, by id. The server does not store them.
	Secrets map[string][]byte `json:"secrets,omitempty"`
	// SSH has private keys without a passphrase for RUN --mount=type=ssh, by id. A mount without an id takes "default".
	SSH map[string][]string `json:"ssh,omitempty"`
	TemplateSettings

	// Context is a tar of the files to copy from. It may be compressed. The server applies its ignore file.
	Context  io.Reader      `json:"-"`
	Progress func(Progress) `json:"-"`
}

func templatePath(name string) string { return api + "/templates/" + segment(name) }

// Build makes a template, as NAME or NAME:TAG. The name changes only if all goes well. To cancel ctx ends the build.
func (c *Client) Build(ctx context.Context, name string, options BuildOptions) (Template, error) {
	encoded, err := json.Marshal(options)
	if err != nil {
		return Template{}, err
	}
	r := request{method: http.MethodPost, path: templatePath(name) + "/build", stream: bytes.NewReader(encoded)}
	if options.Context != nil {
		r.stream = io.MultiReader(r.stream, options.Context)
	}
	last, err := c.follow(ctx, options.Progress, r)
	return last.Template, err
}

// CommitOptions describes a template that is made of a sandbox's files.
type CommitOptions struct {
	// Tags are more for the same name.
	Tags []string `json:"tags,omitempty"`
	// WithVariables keeps the sandbox's own variables, which may be secrets. Env has more for the template.
	WithVariables bool              `json:"with_variables,omitempty"`
	Env           map[string]string `json:"env,omitempty"`
	// Network may have only rules and limits. It defaults to those that the sandbox has.
	Network Network `json:"network,omitzero"`
	TemplateSettings

	Progress func(Progress) `json:"-"`
}

// Commit makes a template of the files of a sandbox, a step or a snapshot, which stays as it is.
// The template has no volumes and secrets, and nothing of Docker's storage.
func (c *Client) Commit(ctx context.Context, from Ref, name string, options CommitOptions) (Template, error) {
	body := struct {
		From Ref `json:"from"`
		CommitOptions
	}{from, options}
	last, err := c.follow(ctx, options.Progress, request{method: http.MethodPost, path: templatePath(name) + "/commit", json: body})
	return last.Template, err
}

func (c *Client) templateCall(ctx context.Context, r request) (template Template, err error) {
	r.repeatable = true
	err = c.call(ctx, r, &template)
	return template, err
}

// Template describes one.
func (c *Client) Template(ctx context.Context, name string) (Template, error) {
	return c.templateCall(ctx, request{method: http.MethodGet, path: templatePath(name)})
}

// Templates lists the project's own, by name.
func (c *Client) Templates(ctx context.Context) ([]Template, error) {
	return listAll[Template](ctx, c, "/templates", "templates", nil)
}

// TagTemplate gives a template another name or tag, or moves that to it.
func (c *Client) TagTemplate(ctx context.Context, name, newName string) (Template, error) {
	return c.templateCall(ctx, request{method: http.MethodPost, path: templatePath(name) + "/tags", json: map[string]string{"name": newName}})
}

// SetPool changes how many of a template's sandboxes are kept ready.
func (c *Client) SetPool(ctx context.Context, name string, size int) (Template, error) {
	return c.templateCall(ctx, request{method: http.MethodPatch, path: templatePath(name), json: map[string]int{"pool": size}})
}

// DeleteTemplate removes one tag. Its sandboxes run on.
func (c *Client) DeleteTemplate(ctx context.Context, name string) error {
	return c.call(ctx, request{method: http.MethodDelete, path: templatePath(name)}, nil)
}

// Build is one attempt to make a template.
type Build struct {
	ID string `json:"id"`
	// Template is the name, without a tag.
	Template string   `json:"template"`
	Tags     []string `json:"tags"`
	// State is building, succeeded or failed.
	State     string    `json:"state"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

// Builds lists the running and recent ones, newest first. template is NAME for all its tags, NAME:TAG, or empty for all templates.
func (c *Client) Builds(ctx context.Context, template string) ([]Build, error) {
	list, err := answerTo[struct{ Builds []Build }](ctx, c, request{method: http.MethodGet, path: api + "/builds", query: queryOf("template", template)})
	return list.Builds, err
}

// BuildLog writes a build's log, with follow until the build ends. It returns the build as it is then.
func (c *Client) BuildLog(ctx context.Context, id string, w io.Writer, follow bool) (Build, error) {
	body, err := c.open(ctx, request{method: http.MethodGet, path: api + "/builds/" + segment(id) + "/log", query: queryOf("follow", strconv.FormatBool(follow))})
	if err != nil {
		return Build{}, err
	}
	defer body.Close()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Text  string
			Build *Build
		}
		if err := events.Decode(&event); err != nil {
			return Build{}, cmp.Or(ctx.Err(), connectionError(err))
		} else if event.Build != nil {
			return *event.Build, nil
		} else if _, err := io.WriteString(w, event.Text); err != nil {
			return Build{}, err
		}
	}
}
