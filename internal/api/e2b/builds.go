package e2b

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"net/url"
	"regexp"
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

type buildRoutes struct{ *Handler }

func (h buildRoutes) register() {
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

type newBuild struct {
	Name  string   `json:"name"`
	Alias string   `json:"alias"`
	Tags  []string `json:"tags"`
	size
	MinFreeDiskMB int    `json:"minFreeDiskMb"`
	TeamID        string `json:"teamID"`
	// These two are only checked, since any sandbox can grow as far as the server allows.
	MaxCPUCount int `json:"maxCpuCount"`
	MaxMemoryMB int `json:"maxMemoryMB"`
}

// requestBuild reserves a build, which waits for its files and its recipe.
func (h buildRoutes) requestBuild(c *api.Call) error {
	var asked newBuild
	if err := c.Decode(&asked); err != nil {
		return err
	}
	request, err := h.requestOf(c, asked)
	if err != nil {
		return err
	}
	if err := h.builds.add(c.Project, request); err != nil {
		return err
	}
	c.CreatedID = request.Name
	name := withoutTag(request.Name)
	return c.Reply(http.StatusAccepted, object{
		"templateID": name,
		"buildID":    request.Build,
		"names":      []string{c.Project + "/" + name},
		"aliases":    []string{name},
		"tags":       request.Tags,
		"public":     false,
	})
}

func (h buildRoutes) requestOf(c *api.Call, asked newBuild) (template.Request, error) {
	if asked.TeamID != "" && asked.TeamID != c.Project {
		return template.Request{}, errdefs.Field("teamID", "is not the key's project, %s", c.Project)
	}
	resources, err := h.Specs.ResourcesOf("", sandbox.TemplateSpec{Resources: asked.resources()})
	if err != nil {
		return template.Request{}, err
	}
	largest := sandbox.Resources{CPUs: asked.MaxCPUCount, MemoryMiB: asked.MaxMemoryMB}
	if _, err := h.Specs.ResourcesOf("", sandbox.TemplateSpec{Resources: largest}); err != nil {
		return template.Request{}, err
	}
	name, tag := splitName(c, cmp.Or(asked.Name, asked.Alias))
	tags := asked.Tags
	if len(tags) == 0 || strings.Contains(asked.Name, ":") {
		tags = append([]string{tag}, tags...)
	}
	if err := h.checkTags(name, tags); err != nil {
		return template.Request{}, err
	}
	if _, err := h.Snapshots.Get(c.Context(), c.Project, name); err == nil {
		return template.Request{}, errdefs.Field("name", "%s is a snapshot's", name)
	}
	id := uuid.NewString()
	request := template.Request{
		Name:     name + ":" + id,
		Tags:     tags,
		Build:    id,
		Settings: template.Settings{CPUs: asked.CPUCount, MemoryMiB: asked.MemoryMB},
	}
	if asked.MinFreeDiskMB > resources.DiskMiB {
		request.DiskMiB = asked.MinFreeDiskMB
	}
	return request, nil
}

var validHash = regexp.MustCompile(`^[A-Za-z0-9_]{1,128}$`)

func (h buildRoutes) findUpload(c *api.Call) error {
	hash := c.PathValue("hash")
	if !validHash.MatchString(hash) {
		return errdefs.Field("hash", "must be up to 128 letters and digits")
	}
	// The client sends no key with the files, so their URL is signed.
	expires := strconv.FormatInt(time.Now().Add(keptFor).Unix(), 10)
	signature := h.sign("upload", c.Project, hash, expires, h.Keys.Fingerprint(c.Holder()))
	query := url.Values{"project": {c.Project}, "expires": {expires}, "key": {c.Holder().KeyID}, "signature": {signature}}
	return c.Reply(http.StatusCreated, object{
		"present": h.Templates.HasUpload(c.Project, hash),
		"url":     c.Origin + c.Request.URL.EscapedPath() + "?" + query.Encode(),
	})
}

func (h buildRoutes) identifyUpload(r *http.Request) (api.Caller, error) {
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

func (h buildRoutes) upload(c *api.Call) error {
	if err := h.Templates.Upload(c.Context(), c.Project, c.PathValue("hash"), c.Request.Body); err != nil {
		return err
	}
	return c.Reply(http.StatusOK, nil)
}

func errNoBuild(c *api.Call) error {
	// With the words "not found", Harbor would wait for ever.
	return errdefs.New(errdefs.NotFound, "there is no build %.50s; a restart of the server ends those in progress", c.PathValue("build"))
}

func (h buildRoutes) startBuild(c *api.Call) error {
	b := h.builds.find(c.Project, c.PathValue("build"))
	if b == nil {
		return errNoBuild(c)
	}
	p, err := h.readPlan(c, b.request)
	if err != nil {
		message := h.Classify(c.Context(), err).Message
		_ = h.builds.start(b, func(context.Context) { b.end(message) }) // A build that has failed frees its place.
		return err
	}
	caller := c.Caller
	if err := h.builds.start(b, func(ctx context.Context) { h.runBuild(ctx, caller, b, p) }); err != nil {
		return err
	}
	return c.Reply(http.StatusAccepted, nil)
}

// runBuild outlasts the request that has started the build, but not the caller's key.
func (h buildRoutes) runBuild(ctx context.Context, caller api.Caller, b *build, p plan) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stopWatching := h.Keys.Watch(caller.Holder(), cancel)
	defer stopWatching()

	b.begin(baseStep, "Building "+p.Name)
	run, err := h.Templates.Build(ctx, caller.Project, p.Request, strings.NewReader(""))
	if err != nil {
		b.end(h.Classify(ctx, err).Message)
		return
	}
	instruction := ""
	_, err = run(func(event template.Event) {
		if event.Number > 0 {
			instruction = event.Step
		}
		logEvent(b, p, event)
	})
	if err != nil {
		b.end(strings.TrimPrefix(h.Classify(ctx, err).Message, instruction+": ")) // The client has never seen that instruction.
		return
	}
	_ = h.Templates.DeleteOldBuilds(ctx, caller.Project, withoutTag(p.Name), keptFor) // The next build tries again.
	b.end("")
}

// logEvent adds an event to a build's log, in terms of the steps that the client has sent.
func logEvent(b *build, p plan, event template.Event) {
	switch {
	case event.Number > 0:
		label := p.labels[event.Number-1]
		if event.Number == 1 || label != p.labels[event.Number-2] {
			b.begin(label.step, label.title)
		}
	case strings.HasPrefix(event.Step, "FROM "):
		b.note(event.Step + "\n")
	case event.Step != "":
		b.begin(lastStep, event.Step)
	default:
		b.note(event.Output)
	}
}

func (h buildRoutes) buildStatus(c *api.Call) error {
	offset, err := c.QueryInt("logsOffset", 0, math.MaxInt32, 0)
	if err != nil {
		return err
	}
	limit, err := c.QueryInt("limit", 0, 1000, 100)
	if err != nil {
		return err
	}
	templateID, buildID := c.PathValue("id"), c.PathValue("build")
	b := h.builds.find(c.Project, buildID)
	if b == nil {
		if _, err := h.templateNamed(c, templateID+":"+buildID); err != nil {
			return errNoBuild(c)
		}
		b = &build{status: ready} // Its log is no longer kept.
	}
	described := b.describe(int(offset), int(limit))
	described["templateID"] = templateID
	described["buildID"] = buildID
	return c.Reply(http.StatusOK, described)
}
