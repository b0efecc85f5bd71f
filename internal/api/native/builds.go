package native

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/image/build/steps"
	"ramet/internal/image/template"
	"ramet/internal/project/apikey"
	"ramet/internal/sys/errdefs"
)

// Build is one attempt to make a template.
type Build struct {
	ID        string    `json:"id"`
	Template  string    `json:"template" doc:"Its name, without a tag"`
	Tags      []string  `json:"tags"`
	State     string    `json:"state" enum:"building,succeeded,failed"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

// BuildList is all that are kept, newest first.
type BuildList struct {
	Builds []Build `json:"builds"`
}

// BuildLogEvent is one line of a build's log. The last is an end, with the build as it is then.
type BuildLogEvent struct {
	Type  string `json:"type" enum:"output,end,keepalive"`
	Text  string `json:"text,omitempty"`
	Build *Build `json:"build,omitempty"`
}

type buildRoutes struct{ *server }

func (s buildRoutes) register() {
	s.registerCommit()
	register(s, s.buildTemplate, route{
		ID: "buildTemplate", Pattern: "POST /templates/{name}/build", Status: http.StatusOK,
		Scope: apikey.All, Routing: routing.ChangesTemplates,
		Upload: octetStream, Response: eventsResponse[ProgressEvent], Document: documentBuildBody,
		Summary: "Build a template, and stream the log",
	})
	register(s, s.listBuilds, route{
		ID: "listBuilds", Pattern: "GET /builds", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.ReadsBuilds,
		Summary: "List the project's running and recent builds",
	})
	register(s, s.readBuildLog, route{
		ID: "readBuildLog", Pattern: "GET /builds/{build}/log", Status: http.StatusOK,
		Scope: apikey.All, Routing: routing.ReadsBuilds,
		Response: eventsResponse[BuildLogEvent],
		Summary:  "Read or follow a build's log",
	})
}

func documentBuildBody(op *huma.Operation) {
	op.RequestBody.Description = "JSON of the schema BuildTemplate. If the build copies files, a tar of them follows it directly, and may be compressed."
}

type buildTemplateInput struct {
	InTemplate
	Upload
}

func (s buildRoutes) buildTemplate(ctx context.Context, in *buildTemplateInput) (*huma.StreamResponse, error) {
	options, files, err := readBuildBody(ctx, in.data)
	if err != nil {
		return nil, err
	}
	run, err := s.Templates.Build(ctx, projectOf(ctx), options.request(in.Name, callerOf(ctx)), files)
	if err != nil {
		return nil, err
	}
	return s.streamBuild(ctx, run), nil
}

func (s buildRoutes) streamBuild(ctx context.Context, run func(watch func(template.Event)) (template.Record, error)) *huma.StreamResponse {
	// The errors of send are dropped, since a client that has gone ends ctx.
	return eventStream(func(send func(any) error) {
		record, err := run(func(event template.Event) { _ = send(buildEvent(event)) })
		if err != nil {
			_ = send(ProgressEvent{Type: "failure", Error: s.fail(ctx, err)})
			return
		}
		_ = send(ProgressEvent{Type: "template", Template: new(describeTemplate(record))})
	})
}

// readBuildBody decodes the JSON with which the body begins, and returns the rest unread.
func readBuildBody(ctx context.Context, data io.Reader) (options BuildTemplate, files io.Reader, err error) {
	hold := stateOf(ctx).hold
	if err := hold.Await(ctx, api.MaxJSONBody); err != nil { // Nothing says how much of the body is JSON.
		return BuildTemplate{}, nil, err
	}
	var text json.RawMessage
	decoder := json.NewDecoder(io.LimitReader(data, api.MaxJSONBody))
	err = decoder.Decode(&text)
	hold.Give(api.MaxJSONBody - int64(len(text)))
	if err == nil {
		strict := json.NewDecoder(bytes.NewReader(withPlainIntegers(text)))
		strict.DisallowUnknownFields()
		err = strict.Decode(&options)
	}
	if err != nil {
		return BuildTemplate{}, nil, errdefs.Field("body", "must begin with JSON of up to %d bytes: %.300s", api.MaxJSONBody, err)
	}
	return options, skipLineBreaks(io.MultiReader(decoder.Buffered(), data)), nil
}

func skipLineBreaks(data io.Reader) io.Reader {
	buffered := bufio.NewReader(data)
	for {
		next, _ := buffered.Peek(1)
		if len(next) == 0 || (next[0] != '\r' && next[0] != '\n') {
			return buffered
		}
		_, _ = buffered.Discard(1) // Peek has buffered it.
	}
}

func (b BuildTemplate) request(name string, caller api.Caller) template.Request {
	request := template.Request{
		Name:       name,
		Tags:       b.Tags,
		Dockerfile: b.Dockerfile,
		From:       b.From,
		Compose:    (*template.Compose)(b.Compose),
		Arguments:  b.Args,
		Contexts:   b.NamedContexts,
		Target:     b.Target,
		NoCache:    b.NoCache,
		Pull:       b.Pull,
		Network:    orZero(b.Network).settings(),
		Access:     b.access(caller),
		Secrets:    steps.Secrets{Values: b.Secrets, SSHKeys: b.SSH},
		Settings:   b.settings(),
	}
	request.Dockerignore = b.Dockerignore
	for _, step := range b.Steps {
		request.Steps = append(request.Steps, template.Step{Run: step.Run, Copy: step.Copy, To: step.To, Env: step.Env, WorkDir: step.WorkDir, User: step.User})
	}
	return request
}

func buildEvent(event template.Event) ProgressEvent {
	if event.Pull != nil {
		return layerEvent(*event.Pull)
	}
	if event.Step != "" {
		return ProgressEvent{Type: "step", Text: event.Step}
	}
	return ProgressEvent{Type: "output", Text: event.Output}
}

type listBuildsInput struct {
	Template string `query:"template" maxLength:"200" doc:"NAME for all its tags, or NAME:TAG"`
}

func (s buildRoutes) listBuilds(ctx context.Context, in *listBuildsInput) (*body[BuildList], error) {
	builds, err := s.Templates.Builds(ctx, projectOf(ctx), in.Template)
	return reply(BuildList{Builds: api.Map(builds, describeBuild)}), err
}

type readBuildLogInput struct {
	Build  string `path:"build" maxLength:"100"`
	Follow bool   `query:"follow" doc:"Wait for more until the build ends"`
}

func (s buildRoutes) readBuildLog(ctx context.Context, in *readBuildLogInput) (*huma.StreamResponse, error) {
	read, err := s.Templates.ReadLog(ctx, projectOf(ctx), in.Build, in.Follow)
	if err != nil {
		return nil, err
	}
	return eventStream(func(send func(any) error) {
		build, err := read(func(text string) error { return send(BuildLogEvent{Type: "output", Text: text}) })
		if err == nil {
			_ = send(BuildLogEvent{Type: "end", Build: new(describeBuild(build))}) // The client may have gone.
		}
	}), nil
}

func describeBuild(b template.Build) Build {
	return Build{ID: b.ID, Template: b.Name, Tags: b.Tags, State: string(b.State), StartedAt: b.StartedAt, EndedAt: b.EndedAt}
}
