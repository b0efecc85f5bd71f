package native

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/image/template"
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

func describeBuild(b template.Build) Build {
	return Build{b.ID, b.Name, b.Tags, string(b.State), b.StartedAt, b.EndedAt}
}

func (s *server) registerBuildLogs() {
	route(s, operation("listBuilds", http.MethodGet, "/builds", http.StatusOK, "List the project's running and recent builds"),
		func(ctx context.Context, in *struct {
			Template string `query:"template" maxLength:"200" doc:"NAME for all its tags, or NAME:TAG"`
		}) (*body[BuildList], error) {
			builds, err := s.Templates.Builds(ctx, keyOf(ctx).Project, in.Template)
			return &body[BuildList]{BuildList{api.Map(builds, describeBuild)}}, err
		})
	route(s, withEvents[BuildLogEvent](s, operation("readBuildLog", http.MethodGet, "/builds/{build}/log", http.StatusOK, "Read or follow a build's log")),
		func(ctx context.Context, in *struct {
			Build  string `path:"build" maxLength:"100"`
			Follow bool   `query:"follow" doc:"Wait for more until the build ends"`
		}) (*huma.StreamResponse, error) {
			read, err := s.Templates.ReadLog(ctx, keyOf(ctx).Project, in.Build, in.Follow)
			return eventStream(func(send func(any) error) {
				if build, err := read(func(text string) error { return send(BuildLogEvent{Type: "output", Text: text}) }); err == nil {
					_ = send(BuildLogEvent{Type: "end", Build: new(describeBuild(build))}) // The client may have gone.
				}
			}), err
		})
}
