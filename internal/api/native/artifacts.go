package native

import (
	"cmp"
	"context"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox/session"
	"ramet/internal/storage/artifact"
	"ramet/internal/sys/errdefs"
)

// SaveArtifact is the request to keep a sandbox's file.
type SaveArtifact struct {
	Path  string `json:"path" minLength:"1" maxLength:"4096" pattern:"^[^\\x00]+$" patternDescription:"free of NUL bytes" doc:"A file, or a directory to keep as tar"`
	Name  string `json:"name,omitempty" maxLength:"255" doc:"What a download is called. Default: the file's name"`
	User  string `json:"user,omitempty" maxLength:"200" doc:"Whose permissions apply. Default: user"`
	TTLMS int64  `json:"ttl_ms,omitempty" minimum:"1" maximum:"315360000000" doc:"Default: until it is deleted"`
}

// Artifact describes a file that was saved from a sandbox.
type Artifact struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	SandboxID string    `json:"sandbox_id"`
	Path      string    `json:"path"`
	SizeBytes int64     `json:"size_bytes"`
	SHA256    string    `json:"sha256"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// ArtifactList is one page of artifacts, newest first.
type ArtifactList struct {
	Artifacts []Artifact `json:"artifacts"`
	Next      string     `json:"next,omitempty" doc:"Pass this as after to get the next page"`
}

// LinkArtifact is the request for a link.
type LinkArtifact struct {
	TTLMS int64 `json:"ttl_ms,omitempty" minimum:"1" maximum:"2592000000" doc:"It is rounded up to a second. Default: an hour"`
}

// ArtifactLink lets anyone read an artifact, until it expires, that is deleted, or the key that made the link ends.
type ArtifactLink struct {
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
}

// InArtifact is the part of a route that names an artifact.
type InArtifact struct {
	ID string `path:"artifact"`
}

const linkPrefix = "/artifacts/"

type artifactRoutes struct{ *server }

var (
	toArtifact   = routing.Rule{Node: routing.AnyNode, Region: routing.IDRegion}
	allArtifacts = routing.Rule{
		Node: routing.AnyNode, Region: routing.MergedRegions,
		Paging: routing.Paging{Member: "artifacts", Cursor: "after"},
	}
)

func (s artifactRoutes) register() {
	register(s, inGuest(s, s.saveArtifact), route{
		ID: "saveArtifact", Pattern: "POST /sandboxes/{id}/artifacts", Status: http.StatusCreated,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Keep a sandbox's file or directory beyond its life",
	})
	register(s, s.listArtifacts, route{
		ID: "listArtifacts", Pattern: "GET /artifacts", Status: http.StatusOK,
		Scope: apikey.Read, Routing: allArtifacts,
		Summary: "List the project's artifacts",
	})
	register(s, s.getArtifact, route{
		ID: "getArtifact", Pattern: "GET /artifacts/{artifact}", Status: http.StatusOK,
		Scope: apikey.Read, Routing: toArtifact,
		Summary: "Describe an artifact",
	})
	register(s, s.readArtifact, route{
		ID: "readArtifact", Pattern: "GET /artifacts/{artifact}/content", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: toArtifact,
		Response: bytesResponse(octetStream),
		Summary:  "Read an artifact",
	})
	register(s, s.deleteArtifact, route{
		ID: "deleteArtifact", Pattern: "DELETE /artifacts/{artifact}", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, Routing: toArtifact,
		Summary: "Delete an artifact, which ends its links",
	})
	register(s, s.linkArtifact, route{
		ID: "linkArtifact", Pattern: "POST /artifacts/{artifact}/links", Status: http.StatusCreated,
		Scope: apikey.Sandboxes, Routing: toArtifact,
		Summary: "Make a link that works without a key, for a time",
	})
}

type saveArtifactInput struct {
	InSandbox
	Body SaveArtifact
}

func (s artifactRoutes) saveArtifact(ctx context.Context, sess *session.Session, in *saveArtifactInput) (*body[Artifact], error) {
	record, err := s.Artifacts.SaveFrom(ctx, sess, in.Body.User, artifact.Record{
		Project:   projectOf(ctx),
		SandboxID: sess.SandboxID(),
		Path:      in.Body.Path,
		Name:      in.Body.Name,
		ExpiresAt: expiryAfter(in.Body.TTLMS),
	})
	return reply(describeArtifact(record)), err
}

type listArtifactsInput struct {
	Sandbox string `query:"sandbox" maxLength:"63" doc:"An id"`
	After   int64  `query:"after" minimum:"1"`
	Limit   int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

func (s artifactRoutes) listArtifacts(ctx context.Context, in *listArtifactsInput) (*body[ArtifactList], error) {
	found, err := s.Artifacts.List(ctx, artifact.Query{Project: projectOf(ctx), SandboxID: in.Sandbox, After: in.After, Limit: in.Limit + 1})
	if err != nil {
		return nil, err
	}
	page, more := api.CutPage(found, in.Limit)
	list := ArtifactList{Artifacts: api.Map(page, describeArtifact)}
	if more {
		list.Next = strconv.FormatInt(page[in.Limit-1].Number, 10)
	}
	return reply(list), nil
}

func (s artifactRoutes) getArtifact(ctx context.Context, in *InArtifact) (*body[Artifact], error) {
	record, err := s.Artifacts.Get(ctx, projectOf(ctx), in.ID)
	return reply(describeArtifact(record)), err
}

func (s artifactRoutes) readArtifact(ctx context.Context, in *InArtifact) (*huma.StreamResponse, error) {
	file, err := s.Artifacts.Read(ctx, projectOf(ctx), in.ID)
	return download(file, octetStream), err
}

func (s artifactRoutes) deleteArtifact(ctx context.Context, in *InArtifact) (*empty, error) {
	return nil, s.Artifacts.Delete(ctx, projectOf(ctx), in.ID)
}

type linkArtifactInput struct {
	InArtifact
	Body *LinkArtifact
}

func (s artifactRoutes) linkArtifact(ctx context.Context, in *linkArtifactInput) (*body[ArtifactLink], error) {
	record, err := s.Artifacts.Get(ctx, projectOf(ctx), in.ID)
	if err != nil {
		return nil, err
	}
	caller := callerOf(ctx)
	ttl := cmp.Or(milliseconds(orZero(in.Body).TTLMS), time.Hour)
	expires := time.Now().Add(ttl).Unix() + 1
	signature := s.Artifacts.SignLink(record.ID, expires, s.Keys.Fingerprint(caller.Holder()))
	address := fmt.Sprintf("%s%s%s/%s?expires=%d&key=%s&signature=%s",
		caller.Origin, linkPrefix, record.ID, url.PathEscape(record.Name), expires, caller.Holder().KeyID, signature)
	return reply(ArtifactLink{URL: address, ExpiresAt: time.Unix(expires, 0).UTC()}), nil
}

// serveLink sends what a sandbox has written from the API's origin, so no browser may show it.
func (s *server) serveLink(w http.ResponseWriter, r *http.Request) {
	record, maker, err := s.followLink(r)
	if err != nil {
		writeError(w, s.publicError(r.Context(), err))
		return
	}
	file, err := s.Artifacts.Content(r.Context(), record)
	if err != nil {
		writeError(w, s.publicError(r.Context(), err))
		return
	}
	defer file.Close()

	header := w.Header()
	header.Set("Content-Type", octetStream)
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": record.Name}))
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("Cache-Control", "private, no-cache")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("ETag", strconv.Quote(record.SHA256))

	guarded := s.Guard(w, r, maker)
	defer guarded.Finish()
	http.ServeContent(api.WithWriteTimeout(guarded), guarded.HTTP, "", record.CreatedAt, file)
}

func describeArtifact(r artifact.Record) Artifact {
	return Artifact{
		ID: r.ID, Name: r.Name, SandboxID: r.SandboxID, Path: r.Path,
		SizeBytes: r.Bytes, SHA256: r.SHA256, CreatedAt: r.CreatedAt, ExpiresAt: r.ExpiresAt,
	}
}

// followLink returns a link's artifact, and the key with which the link ends.
func (s *server) followLink(r *http.Request) (artifact.Record, apikey.Holder, error) {
	query := r.URL.Query()
	expires, _ := strconv.ParseInt(query.Get("expires"), 10, 64) // The signature then fails.
	fingerprint := s.Keys.Fingerprint(apikey.Holder{KeyID: query.Get("key")})
	record, err := s.Artifacts.FollowLink(r.Context(), r.PathValue("artifact"), expires, fingerprint, query.Get("signature"))
	if err != nil {
		return artifact.Record{}, apikey.Holder{}, err
	}
	maker := apikey.HolderOf(query.Get("key"), record.Project, record.CreatedAt)
	if err := s.Keys.Check(maker); err != nil {
		return artifact.Record{}, apikey.Holder{}, errdefs.New(errdefs.PermissionDenied, "%v", err)
	}
	return record, maker, nil
}
