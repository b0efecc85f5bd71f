package native

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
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

func (s *server) registerAudit() {
	route(s, operation("listAudit", http.MethodGet, "/audit", http.StatusOK, "List who has asked for what"),
		func(ctx context.Context, in *struct {
			Project string `query:"project" maxLength:"63" doc:"An admin may name another, or * for all. Default: the caller's"`
			Actor   string `query:"actor" maxLength:"100"`
			About   string `query:"about" maxLength:"500" doc:"A part of the target, or the id of what was made"`
			After   int64  `query:"after" minimum:"1"`
			Limit   int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
		}) (*body[AuditList], error) {
			project := cmp.Or(in.Project, keyOf(ctx).Project)
			if err := maySee(ctx, project); err != nil {
				return nil, err
			}
			page, err := s.Audit.List(ctx, audit.Query{Project: strings.TrimPrefix(project, "*"), Actor: in.Actor, About: in.About, Before: in.After, Limit: in.Limit + 1})
			list := AuditList{Entries: api.Map(page[:min(len(page), in.Limit)], func(e audit.Entry) AuditEntry {
				return AuditEntry{e.At, e.Project, e.Actor, e.Address, e.Operation, e.Target, e.Made, e.Outcome}
			})}
			if len(page) > in.Limit {
				list.Next = strconv.FormatInt(page[in.Limit-1].Number, 10)
			}
			return &body[AuditList]{list}, err
		})
}

type entryKey struct{}

// observing counts, logs and audits each request, once it has ended. A short answer has not left by then.
func (s *server) observing(op huma.Operation, needed apikey.Scope) func(huma.Context, func(huma.Context)) {
	return func(ctx huma.Context, next func(huma.Context)) {
		who := ctx.Context().Value(callerKey{}).(api.Caller)
		entry := audit.Entry{
			At: time.Now(), Project: who.Project, Actor: who.Actor(), Address: ctx.RemoteAddr(), Operation: op.OperationID,
			Target: strings.TrimSpace(strings.TrimPrefix(ctx.URL().Path, prefix) + " " + ctx.Query("path")), Outcome: string(errdefs.Invalid), // unless it reaches its handler
		}
		if id := ctx.Param("id"); needed != apikey.Read && len(id) != sandbox.IDLength && strings.HasPrefix(op.Path, prefix+"/sandboxes/{id}") {
			entry.Target = strings.Replace(entry.Target, "/sandboxes/"+id, "/sandboxes/"+s.idOf(ctx.Context(), id), 1) // A name may later be another's.
		}
		defer func() { s.RecordRequest(ctx.Context(), entry, needed, op.Method) }()
		next(huma.WithValue(ctx, entryKey{}, &entry))
	}
}

func noteOutcome(ctx context.Context, answer any, err error) {
	entry := ctx.Value(entryKey{}).(*audit.Entry)
	if err != nil {
		entry.Outcome = string(errdefs.From(err).Code)
		return
	}
	entry.Outcome = "ok"
	switch made := answer.(type) {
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
