package native

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/project/audit"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// AuditEntry is one request that could change something, or look inside something.
type AuditEntry struct {
	At        time.Time `json:"at"`
	Project   string    `json:"project"`
	Actor     string    `json:"actor" doc:"A key's id; admin for the server's own key; token: and a sandbox's id; upload or volume: and an id, for E2B's signed requests; empty for a stranger"`
	Address   string    `json:"address" doc:"Where the connection came from"`
	Operation string    `json:"operation" doc:"As this document names it, or e2b. or podflare. and a name"`
	Target    string    `json:"target" doc:"Its path, and that of a file that it has named"`
	Made      string    `json:"made,omitempty" doc:"The id of what it has made or changed, if its answer describes one thing"`
	Outcome   string    `json:"outcome" doc:"ok, or the code of its error"`
}

// AuditList is one page of the audit log, newest first.
type AuditList struct {
	Entries []AuditEntry `json:"entries"`
	Next    string       `json:"next,omitempty" doc:"Pass this as after to get the next page"`
}

type auditRoutes struct{ *server }

func (s auditRoutes) register() {
	register(s, s.listAudit, route{
		ID: "listAudit", Pattern: "GET /audit", Status: http.StatusOK,
		Scope: apikey.All, Routing: routing.Anywhere,
		Summary: "List who has asked for what",
	})
}

type listAuditInput struct {
	Project string `query:"project" maxLength:"63" doc:"An admin may name another, or * for all. Default: the caller's"`
	Actor   string `query:"actor" maxLength:"100"`
	About   string `query:"about" maxLength:"500" doc:"A part of the target, or the id of what was made"`
	After   int64  `query:"after" minimum:"1"`
	Limit   int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

func (s auditRoutes) listAudit(ctx context.Context, in *listAuditInput) (*body[AuditList], error) {
	project, err := projectFilter(ctx, in.Project)
	if err != nil {
		return nil, err
	}
	found, err := s.Audit.List(ctx, audit.Query{Project: project, Actor: in.Actor, About: in.About, Before: in.After, Limit: in.Limit + 1})
	if err != nil {
		return nil, err
	}
	page, more := api.CutPage(found, in.Limit)
	list := AuditList{Entries: api.Map(page, describeAuditEntry)}
	if more {
		list.Next = strconv.FormatInt(page[in.Limit-1].Number, 10)
	}
	return reply(list), nil
}

// projectFilter returns the project that a report is limited to, which is empty if an admin has asked for all.
func projectFilter(ctx context.Context, requested string) (string, error) {
	project := cmp.Or(requested, projectOf(ctx))
	if err := callerOf(ctx).AuthorizeProject(project); err != nil {
		return "", err
	}
	return strings.TrimPrefix(project, "*"), nil
}

func describeAuditEntry(e audit.Entry) AuditEntry {
	return AuditEntry{
		At: e.At, Project: e.Project, Actor: e.Actor, Address: e.Address,
		Operation: e.Operation, Target: e.Target, Made: e.Made, Outcome: e.Outcome,
	}
}

// newAuditEntry returns the entry of a request that has just begun.
func (s *server) newAuditEntry(declared route, r *http.Request) audit.Entry {
	caller := callerOf(r.Context())
	entry := audit.Entry{
		At:        time.Now(),
		Project:   caller.Project,
		Actor:     caller.Actor(),
		Address:   r.RemoteAddr,
		Operation: declared.ID,
		Target:    strings.TrimSpace(strings.TrimPrefix(r.URL.Path, prefix) + " " + r.URL.Query().Get("path")),
		// A request that does not reach its handler has failed the library's validation.
		Outcome: string(errdefs.Invalid),
	}
	// The log gets a sandbox's id, since its name may later be another's.
	name := r.PathValue("id")
	if declared.Scope != apikey.Read && name != "" && len(name) != sandbox.IDLength {
		entry.Target = strings.Replace(entry.Target, "/sandboxes/"+name, "/sandboxes/"+s.idOf(r.Context(), name), 1)
	}
	return entry
}

func recordFailure(ctx context.Context, err error) {
	stateOf(ctx).entry.Outcome = string(errdefs.From(err).Code)
}

func recordSuccess(ctx context.Context, response any) {
	entry := &stateOf(ctx).entry
	entry.Outcome = api.OutcomeOK
	switch made := response.(type) {
	case *body[Sandbox]:
		entry.Made = made.Body.ID
	case *body[Snapshot]:
		entry.Made = made.Body.ID
	case *body[Key]:
		entry.Made = made.Body.ID
	case *body[Volume]:
		entry.Made = made.Body.ID
	case *body[Artifact]:
		entry.Made = made.Body.ID
	case *body[Webhook]:
		entry.Made = made.Body.ID
	}
}
