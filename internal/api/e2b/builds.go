package e2b

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/image/template"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

func (h *Handler) routeBuilds() {
	h.route("POST /v3/templates", "requestBuild", apikey.All, routing.ChangesTemplates, h.requestBuild)
	h.route("GET /templates/{id}/files/{hash}", "findUpload", apikey.All, changesTemplate, h.findUpload)
	h.route("POST /v2/templates/{id}/builds/{build}", "startBuild", apikey.All, changesTemplate, h.startBuild)

	upload := h.controlRoute("PUT /templates/{id}/files/{hash}", "upload", apikey.All, changesTemplate, h.upload)
	upload.Identify = h.identifyUpload
	h.Register(h.control, upload)

	status := h.controlRoute("GET /templates/{id}/builds/{build}/status", "getBuild", apikey.All, readsTemplate, h.buildStatus)
	status.Unaudited = true
	h.Register(h.control, status)
}

func (h *Handler) requestBuild(c *api.Call) error {
	var asked struct {
		Name  string   `json:"name"`
		Alias string   `json:"alias"`
		Tags  []string `json:"tags"`
		size
		MinFreeDiskMB int    `json:"minFreeDiskMb"`
		TeamID        string `json:"teamID"`
		// Any sandbox can grow as far as the server allows.
		MaxCPUCount int `json:"maxCpuCount"`
		MaxMemoryMB int `json:"maxMemoryMB"`
	}
	if err := c.Decode(&asked); err != nil {
		return err
	} else if cmp.Or(asked.TeamID, c.Project) != c.Project {
		return errdefs.Field("teamID", "is not the key's project, %s", c.Project)
	}
	name, tag := splitName(c, cmp.Or(asked.Name, asked.Alias))
	if len(asked.Tags) == 0 || strings.Contains(asked.Name, ":") {
		asked.Tags = append([]string{tag}, asked.Tags...)
	}
	_, mostErr := h.Sandboxes.Complete(sandbox.TemplateSpec{Resources: sandbox.Resources{CPUs: asked.MaxCPUCount, MemoryMiB: asked.MaxMemoryMB}})
	shape, err := h.Sandboxes.Complete(sandbox.TemplateSpec{Resources: sandbox.Resources{CPUs: asked.CPUCount, MemoryMiB: asked.MemoryMB}})
	if err := cmp.Or(err, mostErr, h.checkTags(name, asked.Tags)); err != nil {
		return err
	} else if _, err := h.Sandboxes.Snapshot(c.Context(), c.Project, name); err == nil {
		return errdefs.Field("name", "%s is a snapshot's", name)
	}
	b := &build{id: uuid.NewString(), status: waiting, changedAt: time.Now()}
	b.request = template.Request{Name: name + ":" + b.id, Tags: asked.Tags, Build: b.id, Settings: template.Settings{CPUs: asked.CPUCount, MemoryMiB: asked.MemoryMB}}
	if asked.MinFreeDiskMB > shape.DiskMiB {
		b.request.DiskMiB = asked.MinFreeDiskMB
	}
	if err := h.builds.add(c.Project, b); err != nil {
		return err
	}
	c.CreatedID = b.request.Name
	return c.Reply(http.StatusAccepted, object{
		"templateID": name, "buildID": b.id, "names": []string{c.Project + "/" + name}, "aliases": []string{name}, "tags": asked.Tags, "public": false,
	})
}

var validHash = regexp.MustCompile(`^[A-Za-z0-9_]{1,128}$`)

func (h *Handler) findUpload(c *api.Call) error {
	hash := c.PathValue("hash")
	if !validHash.MatchString(hash) {
		return errdefs.Field("hash", "must be up to 128 letters and digits")
	}
	// The client sends no key with the files.
	expires := strconv.FormatInt(time.Now().Add(keptFor).Unix(), 10)
	signature := h.sign("upload", c.Project, hash, expires, h.Keys.Fingerprint(c.Holder()))
	query := url.Values{"project": {c.Project}, "expires": {expires}, "key": {c.Holder().KeyID}, "signature": {signature}}
	return c.Reply(http.StatusCreated, object{"present": h.Templates.HasUpload(c.Project, hash), "url": c.Origin + c.Request.URL.EscapedPath() + "?" + query.Encode()})
}

func (h *Handler) identifyUpload(r *http.Request) (api.Caller, error) {
	query := r.URL.Query()
	project := query.Get("project")
	holder := apikey.Holder{KeyID: query.Get("key")}
	expires, _ := strconv.ParseInt(query.Get("expires"), 10, 64) // The signature covers it.
	signature := h.sign("upload", project, r.PathValue("hash"), query.Get("expires"), h.Keys.Fingerprint(holder))
	if !apikey.Same(query.Get("signature"), signature) || time.Now().Unix() > expires {
		return api.Caller{}, h.Reject(r, errdefs.New(errdefs.Unauthenticated, "the upload's URL is wrong, or has expired"))
	}
	if err := h.Keys.Check(holder); err != nil {
		return api.Caller{}, h.Reject(r, err)
	}
	return h.Admit(r, api.Caller{Key: apikey.Key{Project: project}, Credential: "upload", ObtainedBy: holder})
}

func (h *Handler) upload(c *api.Call) error {
	if err := h.Templates.Upload(c.Context(), c.Project, c.PathValue("hash"), c.Request.Body); err != nil {
		return err
	}
	return c.Reply(http.StatusOK, nil)
}

func errNoBuild(c *api.Call) error {
	// With the words "not found", Harbor would wait for ever.
	return errdefs.New(errdefs.NotFound, "there is no build %.50s; a restart of the server ends those in progress", c.PathValue("build"))
}

func (h *Handler) startBuild(c *api.Call) error {
	b := h.builds.find(c.Project, c.PathValue("build"))
	if b == nil {
		return errNoBuild(c)
	}
	var asked recipe
	p, err := plan{}, c.Decode(&asked)
	if err == nil {
		p, err = h.planOf(c, asked, b.request)
	}
	if err != nil {
		message := h.Classify(c.Context(), err).Message
		_ = h.builds.start(b, func(context.Context) { b.end(message) }) // It frees its place.
		return err
	}
	project := c.Project
	if err := h.builds.start(b, func(ctx context.Context) { h.runBuild(ctx, project, b, p) }); err != nil {
		return err
	}
	return c.Reply(http.StatusAccepted, nil)
}

func (h *Handler) runBuild(ctx context.Context, project string, b *build, p plan) {
	b.begin(baseStep, "Building "+p.Name)
	current := ""
	run, err := h.Templates.Build(ctx, project, p.Request, strings.NewReader(""))
	if err == nil {
		_, err = run(func(event template.Event) {
			switch {
			case event.Number > 0:
				current = event.Step
				if label := p.labels[event.Number-1]; event.Number == 1 || label != p.labels[event.Number-2] {
					b.begin(label.step, label.title)
				}
			case strings.HasPrefix(event.Step, "FROM "):
				b.note(event.Step + "\n")
			case event.Step != "":
				b.begin(lastStep, event.Step)
			default:
				b.note(event.Output)
			}
		})
	}
	if err != nil {
		b.end(strings.TrimPrefix(h.Classify(ctx, err).Message, current+": ")) // The client has never seen that instruction.
		return
	}
	h.dropOldBuilds(ctx, project, p.Name)
	b.end("")
}

// dropOldBuilds keeps those that a tag names, the recent ones, and a few more.
func (h *Handler) dropOldBuilds(ctx context.Context, project, built string) {
	const spare = 4
	name, _, _ := strings.Cut(built, ":")
	all := h.Templates.Tags(project, name)
	tagged := make(map[string]bool)
	for _, r := range all {
		tagged[r.Build] = tagged[r.Build] || !isBuildTag(r)
	}
	all = slices.DeleteFunc(all, func(r template.Record) bool { return tagged[r.Build] || time.Since(r.BuiltAt) < keptFor })
	for _, r := range all[:max(0, len(all)-spare)] {
		_ = h.Templates.Delete(ctx, project, r.Name) // The next build tries again.
	}
}

func (h *Handler) buildStatus(c *api.Call) error {
	offset, offsetErr := c.QueryInt("logsOffset", 0, math.MaxInt32, 0)
	limit, limitErr := c.QueryInt("limit", 0, 1000, 100)
	b := h.builds.find(c.Project, c.PathValue("build"))
	if err := cmp.Or(offsetErr, limitErr); err != nil {
		return err
	} else if b == nil {
		if _, err := h.templateNamed(c, fmt.Sprint(c.PathValue("id"), ":", c.PathValue("build"))); err != nil {
			return errNoBuild(c)
		}
		b = &build{status: ready}
	}
	b.mu.Lock()
	entries := b.log[min(int(offset), len(b.log)):]
	answer := object{"templateID": c.PathValue("id"), "buildID": c.PathValue("build"), "status": b.status, "logs": []string{}}
	if answer["logEntries"] = append([]logEntry{}, entries[:min(int(limit), len(entries))]...); b.status == failed {
		answer["reason"] = object{"message": b.failure, "step": b.step}
	}
	b.mu.Unlock()
	return c.Reply(http.StatusOK, answer)
}
