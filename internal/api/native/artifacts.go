package native

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/guest"
	"ramet/internal/project/apikey"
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

func describeArtifact(r artifact.Record) Artifact {
	return Artifact{r.ID, r.Name, r.SandboxID, r.Path, r.Bytes, r.SHA256, r.CreatedAt, r.ExpiresAt}
}

func (in *InArtifact) artifactID() string { return in.ID }

// onArtifact registers an operation on one of the caller's.
func onArtifact[In any, Out any, Pointer interface {
	*In
	artifactID() string
}](s *server, op huma.Operation, handle func(context.Context, artifact.Record, Pointer) (*Out, error)) {
	op.Path = "/artifacts/{artifact}" + op.Path
	route(s, op, func(ctx context.Context, in *In) (*Out, error) {
		record, err := s.Artifacts.Get(ctx, keyOf(ctx).Project, Pointer(in).artifactID())
		if err != nil {
			return nil, err
		}
		return handle(ctx, record, in)
	})
}

func (s *server) registerArtifacts() {
	route(s, operation("saveArtifact", http.MethodPost, "/sandboxes/{id}/artifacts", http.StatusCreated, "Keep a sandbox's file or directory beyond its life"), s.saveArtifact)
	route(s, operation("listArtifacts", http.MethodGet, "/artifacts", http.StatusOK, "List the project's artifacts"),
		func(ctx context.Context, in *struct {
			Sandbox string `query:"sandbox" maxLength:"63" doc:"An id"`
			After   int64  `query:"after" minimum:"1"`
			Limit   int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
		}) (*body[ArtifactList], error) {
			records, err := s.Artifacts.List(ctx, artifact.Query{Project: keyOf(ctx).Project, SandboxID: in.Sandbox, After: in.After, Limit: in.Limit + 1})
			list := ArtifactList{Artifacts: api.Map(records[:min(len(records), in.Limit)], describeArtifact)}
			if len(records) > in.Limit {
				list.Next = strconv.FormatInt(records[in.Limit-1].Number, 10)
			}
			return &body[ArtifactList]{list}, err
		})
	onArtifact(s, operation("getArtifact", http.MethodGet, "", http.StatusOK, "Describe an artifact"),
		func(_ context.Context, record artifact.Record, _ *InArtifact) (*body[Artifact], error) {
			return &body[Artifact]{describeArtifact(record)}, nil
		})
	onArtifact(s, withDownload(s, operation("readArtifact", http.MethodGet, "/content", http.StatusOK, "Read an artifact"), octetStream),
		func(ctx context.Context, record artifact.Record, _ *InArtifact) (*huma.StreamResponse, error) {
			file, err := s.Artifacts.Content(ctx, record)
			return download(file, octetStream), err
		})
	onArtifact(s, operation("deleteArtifact", http.MethodDelete, "", http.StatusNoContent, "Delete an artifact, which ends its links"),
		func(ctx context.Context, record artifact.Record, _ *InArtifact) (*struct{}, error) {
			return nil, s.Artifacts.Delete(ctx, record)
		})
	onArtifact(s, operation("linkArtifact", http.MethodPost, "/links", http.StatusCreated, "Make a link that works without a key, for a time"),
		func(ctx context.Context, record artifact.Record, in *struct {
			InArtifact
			Body *LinkArtifact
		}) (*body[ArtifactLink], error) {
			expires := time.Now().Add(cmp.Or(time.Duration(orZero(in.Body).TTLMS)*time.Millisecond, time.Hour)).Unix() + 1
			signature := s.Artifacts.SignLink(record.ID, expires, s.Keys.Fingerprint(holder(ctx)))
			address := fmt.Sprintf("%s%s%s/%s?expires=%d&key=%s&signature=%s",
				ctx.Value(callerKey{}).(api.Caller).Origin, linkPrefix, record.ID, url.PathEscape(record.Name), expires, holder(ctx).KeyID, signature)
			return &body[ArtifactLink]{ArtifactLink{address, time.Unix(expires, 0).UTC()}}, nil
		})
}

func (s *server) saveArtifact(ctx context.Context, in *struct {
	InSandbox
	Body SaveArtifact
}) (*body[Artifact], error) {
	source, err := s.Sandboxes.Get(ctx, keyOf(ctx).Project, in.ID)
	if err != nil {
		return nil, err
	}
	g, err := s.Sandboxes.Guest(ctx, source.Project, source.ID)
	if err != nil {
		return nil, err
	}
	file, name := guest.FileRequest{Path: in.Body.Path, User: in.Body.User}, strings.Trim(path.Base(in.Body.Path), "/.~")
	record := artifact.Record{Project: source.Project, SandboxID: source.ID, Path: in.Body.Path, Name: cmp.Or(in.Body.Name, path.Base(in.Body.Path))}
	if in.Body.TTLMS > 0 {
		record.ExpiresAt = time.Now().UTC().Truncate(time.Microsecond).Add(time.Duration(in.Body.TTLMS) * time.Millisecond)
	}
	var data io.ReadCloser
	if data, err = g.Read(ctx, file); errdefs.Is(err, errdefs.Invalid) {
		if packed, noDirectory := g.Pack(ctx, file); noDirectory == nil {
			data, err, record.Name = packed, nil, cmp.Or(in.Body.Name, cmp.Or(name, "files")+".tar")
		}
	}
	if err == nil {
		defer data.Close()
		record, err = s.Artifacts.Save(ctx, record, data)
	}
	return &body[Artifact]{describeArtifact(record)}, g.Explain(err)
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

// serveLink sends what a sandbox has written from the API's origin, so no browser may show it.
func (s *server) serveLink(w http.ResponseWriter, r *http.Request) {
	record, maker, err := s.followLink(r)
	var file io.ReadSeekCloser
	if err == nil {
		file, err = s.Artifacts.Content(r.Context(), record)
	}
	if err != nil {
		writeError(w, s.publicError(r.Context(), err))
		return
	}
	defer file.Close()
	for name, value := range map[string]string{
		"Content-Type": octetStream, "Content-Disposition": mime.FormatMediaType("attachment", map[string]string{"filename": record.Name}),
		"Content-Security-Policy": "sandbox", "Cache-Control": "private, no-cache", "Referrer-Policy": "no-referrer", "ETag": strconv.Quote(record.SHA256),
	} {
		w.Header().Set(name, value)
	}
	guarded := s.Guard(w, r, maker)
	defer guarded.Finish()
	http.ServeContent(api.WithWriteTimeout(guarded), guarded.HTTP, "", record.CreatedAt, file)
}
