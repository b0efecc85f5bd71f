package native

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/fleet/routing"
	"ramet/internal/image/template"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
)

// CommitTemplate is the request for a template with the files of a sandbox, a step or a snapshot.
type CommitTemplate struct {
	From          Ref               `json:"from"`
	Tags          []string          `json:"tags,omitempty" doc:"More tags for the same name"`
	WithVariables bool              `json:"with_variables,omitempty" doc:"Keep the sandbox's own variables, which may be secrets"`
	Env           map[string]string `json:"env,omitempty" doc:"More variables for the template"`
	Network       *Network          `json:"network,omitempty" doc:"Only rules and limits. Default: those that the sandbox has"`
	TemplateSettings
}

// toCommits has the template made in the region of its source, since no other can read that.
var toCommits = routing.Rule{Node: routing.BuildsNode, Region: routing.BodyRegion, AssignsNode: true}

func (s buildRoutes) registerCommit() {
	register(s, s.commitTemplate, route{
		ID: "commitTemplate", Pattern: "POST /templates/{name}/commit", Status: http.StatusOK,
		Scope: apikey.All, Routing: toCommits,
		Response: eventsResponse[ProgressEvent],
		Summary:  "Make a template of a sandbox's files, and stream the log",
	})
}

type commitTemplateInput struct {
	InTemplate
	Body CommitTemplate
}

func (s buildRoutes) commitTemplate(ctx context.Context, in *commitTemplateInput) (*huma.StreamResponse, error) {
	run, err := s.Templates.Commit(ctx, projectOf(ctx), template.CommitRequest{
		Name:          in.Name,
		Tags:          in.Body.Tags,
		From:          sandbox.Ref(in.Body.From),
		WithVariables: in.Body.WithVariables,
		Env:           in.Body.Env,
		Network:       orZero(in.Body.Network).settings(),
		Settings:      in.Body.settings(),
	})
	if err != nil {
		return nil, err
	}
	return s.streamBuild(ctx, run), nil
}
