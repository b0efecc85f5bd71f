package native

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/image/template"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Startup is what runs before a template's snapshot is taken. Each probe that is given must succeed.
type Startup struct {
	Command      string `json:"command,omitempty" doc:"A shell line, which runs on in every sandbox as the process start"`
	ReadyPort    int    `json:"ready_port,omitempty"`
	ReadyPath    string `json:"ready_path,omitempty" doc:"A GET of this at ready_port must answer below 400"`
	ReadyCommand string `json:"ready_command,omitempty"`
	TimeoutMS    int    `json:"timeout_ms,omitempty" doc:"Default: a minute"`
	Copies       bool   `json:"copies,omitempty" doc:"Have sandboxes be copies of one run, even if that leaves programs running. They then share those programs' keys, and the random state of all but Python and Node"`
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

// BuildStep has one of run, copy with to, env, workdir and user.
type BuildStep struct {
	Run     string            `json:"run,omitempty"`
	Copy    []string          `json:"copy,omitempty"`
	To      string            `json:"to,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	WorkDir string            `json:"workdir,omitempty"`
	User    string            `json:"user,omitempty"`
}

// BuildTemplate is the request for a build. It has a dockerfile, or from and steps.
type BuildTemplate struct {
	Tags       []string          `json:"tags,omitempty" doc:"More tags for the same name"`
	Dockerfile string            `json:"dockerfile,omitempty"`
	From       string            `json:"from,omitempty" doc:"An image, or template:NAME. Default: template:base"`
	Steps      []BuildStep       `json:"steps,omitempty"`
	Args       map[string]string `json:"args,omitempty" doc:"Values for ARG"`
	Target     string            `json:"target,omitempty" doc:"The stage to stop at"`
	NoCache    bool              `json:"no_cache,omitempty"`
	Pull       bool              `json:"pull,omitempty" doc:"Ask again what the base images' tags stand for"`
	Network    *Network          `json:"network,omitempty" doc:"That of the steps. The template keeps its rules and limits, for its start command and its sandboxes. Default: those of a template in FROM"`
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

func describeTemplate(r template.Record) Template {
	return Template{r.Name, TemplateSettings{Startup(r.Startup), r.CPUs, r.MemoryMiB, r.DiskMiB, r.Isolation, r.Pool}, r.Bytes, r.BuiltAt, describeNetwork(r.Egress.Network())}
}

func describedTemplate(r template.Record, err error) (*body[Template], error) {
	return &body[Template]{describeTemplate(r)}, err
}

func (s *server) registerTemplates() {
	s.registerBuildLogs()
	build := withEvents[ProgressEvent](s, operation("buildTemplate", http.MethodPost, "/templates/{name}/build", http.StatusOK, "Build a template, and stream the log"))
	build = withUpload(build, octetStream)
	build.RequestBody.Description = "JSON of the schema BuildTemplate. If the build copies files, a tar of them follows it directly, and may be compressed."
	s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[BuildTemplate](), true, "")
	route(s, build, s.buildTemplate)
	route(s, operation("listTemplates", http.MethodGet, "/templates", http.StatusOK, "List the project's own templates"),
		func(ctx context.Context, in *ByName) (*body[TemplateList], error) {
			records := s.Templates.List(keyOf(ctx).Project, in.After, in.Limit+1)
			list := TemplateList{Templates: api.Map(records[:min(len(records), in.Limit)], describeTemplate)}
			if len(records) > in.Limit {
				list.Next = records[in.Limit-1].Name
			}
			return &body[TemplateList]{list}, nil
		})
	route(s, operation("getTemplate", http.MethodGet, "/templates/{name}", http.StatusOK, "Describe a template"),
		func(ctx context.Context, in *InTemplate) (*body[Template], error) {
			return describedTemplate(s.Templates.Get(keyOf(ctx).Project, in.Name))
		})
	route(s, operation("updateTemplate", http.MethodPatch, "/templates/{name}", http.StatusOK, "Change the size of a template's pool"),
		func(ctx context.Context, in *struct {
			InTemplate
			Body UpdateTemplate
		}) (*body[Template], error) {
			return describedTemplate(s.Templates.SetPool(ctx, keyOf(ctx).Project, in.Name, in.Body.Pool))
		})
	route(s, operation("tagTemplate", http.MethodPost, "/templates/{name}/tags", http.StatusCreated, "Give a template another name or tag"),
		func(ctx context.Context, in *struct {
			InTemplate
			Body TagTemplate
		}) (*body[Template], error) {
			return describedTemplate(s.Templates.Tag(ctx, keyOf(ctx).Project, in.Name, in.Body.Name))
		})
	route(s, operation("deleteTemplate", http.MethodDelete, "/templates/{name}", http.StatusNoContent, "Delete one tag of a template"),
		func(ctx context.Context, in *InTemplate) (*struct{}, error) {
			return nil, s.Templates.Delete(ctx, keyOf(ctx).Project, in.Name)
		})
}

func (s *server) buildTemplate(ctx context.Context, in *struct {
	InTemplate
	Upload
}) (*huma.StreamResponse, error) {
	var asked BuildTemplate
	var text json.RawMessage
	hold := holdOf(ctx)
	if err := hold.Await(ctx, api.MaxJSONBody); err != nil { // Nothing says how much of the body is JSON.
		return nil, err
	}
	decoder := json.NewDecoder(io.LimitReader(in.data, api.MaxJSONBody))
	err := decoder.Decode(&text)
	hold.Give(api.MaxJSONBody - int64(len(text)))
	if err == nil {
		strict := json.NewDecoder(bytes.NewReader(withPlainIntegers(text)))
		strict.DisallowUnknownFields()
		err = strict.Decode(&asked)
	}
	if err != nil {
		return nil, errdefs.Field("body", "must begin with JSON of up to %d bytes: %.300s", api.MaxJSONBody, err)
	}
	files := bufio.NewReader(io.MultiReader(decoder.Buffered(), in.data))
	for next, _ := files.Peek(1); len(next) == 1 && (next[0] == '\r' || next[0] == '\n'); next, _ = files.Peek(1) {
		_, _ = files.Discard(1) // It is buffered.
	}
	request := template.Request{
		Name: in.Name, Tags: asked.Tags, Dockerfile: asked.Dockerfile, From: asked.From, Arguments: asked.Args, Target: asked.Target,
		NoCache: asked.NoCache, Pull: asked.Pull, Network: orZero(asked.Network).settings(), Access: asked.access(ctx),
		Settings: template.Settings{
			Startup: sandbox.Startup(asked.Start), CPUs: asked.CPUs, MemoryMiB: asked.MemoryMiB, DiskMiB: asked.DiskMiB, Isolation: asked.Isolation, Pool: asked.Pool,
		},
	}
	for _, step := range asked.Steps {
		request.Steps = append(request.Steps, template.Step{Run: step.Run, Copy: step.Copy, To: step.To, Env: step.Env, WorkDir: step.WorkDir, User: step.User})
	}
	run, err := s.Templates.Build(ctx, keyOf(ctx).Project, request, files)
	return eventStream(func(send func(any) error) { // A client that has gone ends ctx.
		record, err := run(func(event template.Event) { _ = send(buildEvent(event)) })
		if err != nil {
			_ = send(s.failureEvent(ctx, err))
		} else {
			_ = send(ProgressEvent{Type: "template", Template: new(describeTemplate(record))})
		}
	}), err
}

func buildEvent(event template.Event) ProgressEvent {
	if event.Pull != nil {
		return layerEvent(*event.Pull)
	} else if event.Step != "" {
		return ProgressEvent{Type: "step", Text: event.Step}
	}
	return ProgressEvent{Type: "output", Text: event.Output}
}
