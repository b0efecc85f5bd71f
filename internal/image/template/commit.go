package template

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/image/build"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/imageconfig"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// CommitRequest asks for a template with the files of a sandbox, a step or a snapshot.
type CommitRequest struct {
	// Name is NAME or NAME:TAG, and Tags are more tags for the same name.
	Name string
	Tags []string
	From sandbox.Ref
	// WithVariables keeps the sandbox's own variables, which may be secrets. Env is set on top of all others.
	WithVariables bool
	Env           map[string]string
	// Network has only rules and limits. They go on top of the source's, as a build's go on top of those of its base.
	Network sandbox.Network
	Settings
}

// Commit checks a request, and returns the function that does the rest. That is logged as a build.
func (c *Catalog) Commit(ctx context.Context, project string, request CommitRequest) (func(watch func(Event)) (Record, error), error) {
	names := (&Request{Name: request.Name, Tags: request.Tags}).names()
	if err := c.checkCommit(request, names); err != nil {
		return nil, err
	}
	return func(watch func(Event)) (Record, error) {
		log := c.logs.begin(project, "", names)
		report := func(event Event) {
			log.add(event)
			watch(event)
		}
		job := &commit{catalog: c, project: project, request: request, report: report, pins: c.images.NewPinSet(project)}
		record, err := job.run(ctx, names)
		c.logs.end(log, err)
		return record, err
	}, nil
}

func (c *Catalog) checkCommit(request CommitRequest, names []string) error {
	if len(request.Tags) > MaxTags {
		return errdefs.Field("tags", "are at most %d", MaxTags)
	}
	if err := checkPoolSize(request.Pool); err != nil {
		return err
	}
	for _, name := range names {
		if err := c.CheckName(name); err != nil {
			return err
		}
	}
	if err := sandbox.CheckEnv(request.Env); err != nil {
		return err
	}
	network := request.Network
	opensPorts := network.Public || len(network.PublicPorts) > 0 || network.Wake || network.PortHost != ""
	if network.HasSecrets() || network.Link != "" || opensPorts {
		return errdefs.Field("network", "may have only rules and limits, since a template keeps no secrets, headers, links or settings of ports")
	}
	return network.Validate()
}

// commit is one CommitRequest in progress.
type commit struct {
	catalog *Catalog
	project string
	request CommitRequest
	report  func(Event)
	pins    *imagecache.PinSet
	// layer has the source's changes, once they are stored.
	layer string
}

func (m *commit) run(ctx context.Context, names []string) (Record, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, build.Timeout, errdefs.New(errdefs.LimitReached, "a commit may take at most %v", build.Timeout))
	defer cancel()
	record, err := m.makeAndName(ctx, names)
	m.pins.DiscardAssembled(record.Image)
	m.pins.Close()
	if err != nil && m.layer != "" {
		m.catalog.images.Discard(m.layer)
	}
	return record, err
}

// makeAndName returns an empty record with any error.
func (m *commit) makeAndName(ctx context.Context, names []string) (Record, error) {
	c := m.catalog
	release, err := c.slots.acquire(ctx, m.project, m.report)
	if err != nil {
		return Record{}, err
	}
	defer release()
	record, err := m.makeTemplate(ctx)
	if err != nil {
		return Record{}, err
	}
	if c.specOf(record).StartsPrograms() {
		m.report(Event{Step: "starting it"})
	}
	if err := c.sandboxes.Try(ctx, m.project, c.specOf(record)); err != nil {
		return Record{}, err
	}
	if err := c.images.Share(ctx, m.project, record.Image); err != nil {
		return Record{}, err
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	return c.putLocked(ctx, underNames(record, names))
}

// underNames returns a record for each name. Only the first has the pool, so that one change of that name ends it.
func underNames(r Record, names []string) []Record {
	var records []Record
	for _, name := range slices.Compact(names) {
		r.Name = name
		records = append(records, r)
		r.Pool = 0
	}
	return records
}

func (m *commit) makeTemplate(ctx context.Context) (Record, error) {
	m.report(Event{Step: "saving the files"})
	files, err := m.catalog.sandboxes.OpenSaved(ctx, m.project, m.request.From)
	if err != nil {
		return Record{}, err
	}
	defer files.Close()
	if files.ImageName == "" {
		// The server would have to parse an untrusted image as root.
		return Record{}, errdefs.New(errdefs.Conflict, "a sandbox whose image came with an import cannot become a template")
	}
	record, err := m.describe(ctx, files)
	if err != nil {
		return Record{}, err
	}
	m.tellWhatIsLeftOut(files)
	layers, err := m.storeLayers(ctx, files)
	if err != nil {
		return Record{}, err
	}
	record.Bytes = m.catalog.images.BytesOf(layers)
	record.Image, err = m.pins.Assemble(ctx, layers)
	return record, err
}

// describe returns the template without its files. It refuses bad settings before any file is read.
func (m *commit) describe(ctx context.Context, files sandbox.SavedFiles) (_ Record, err error) {
	record := Record{
		Project:  m.project,
		Defaults: files.Defaults,
		Settings: m.request.Settings,
		Egress:   m.request.Network.Inheriting(files.Egress).Egress(),
		BuiltAt:  time.Now().UTC(),
	}
	added := make(map[string]string)
	if m.request.WithVariables {
		maps.Copy(added, files.Env)
	}
	maps.Copy(added, m.request.Env)
	record.Defaults.Env = make(map[string]string)
	maps.Copy(record.Defaults.Env, files.Defaults.Env)
	maps.Copy(record.Defaults.Env, added)
	if err := sandbox.CheckDefaults(record.Defaults); err != nil {
		return Record{}, fmt.Errorf("the template: %w", err)
	}

	config := m.inheritedConfig(ctx, files).SpecOr(spelledOut(files.Defaults))
	config.Env = withVariables(config.Env, added)
	config.OnBuild = nil // Anyone may have written an image's triggers, and those of a template may name the project's other templates.
	record.Config, err = imageconfig.New(config)
	if err != nil {
		return Record{}, fmt.Errorf("the template: %w", err)
	}
	record.Startup, err = withEntrypoint(record.Startup, config, "start.use_entrypoint")
	if err != nil {
		return Record{}, err
	}
	_, err = m.catalog.sandboxes.Complete(m.catalog.specOf(record))
	return record, err
}

// withVariables sets variables in a list of NAME=VALUE.
func withVariables(env []string, added map[string]string) []string {
	env = slices.DeleteFunc(env, func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		_, isReplaced := added[name]
		return isReplaced
	})
	for _, name := range slices.Sorted(maps.Keys(added)) {
		env = append(env, name+"="+added[name])
	}
	return env
}

// inheritedConfig returns the configuration of the image or the template that the source was made from. It is zero if that is unknown.
//
// A sandbox keeps only that name, which may have moved since, as it does when a sandbox is committed to the template that it came from.
// The configuration is still taken if it gives commands the same user, directory and variables.
func (m *commit) inheritedConfig(ctx context.Context, files sandbox.SavedFiles) imageconfig.Config {
	if files.Image == "" && m.catalog.sandboxes.IsBuiltIn(files.Template) {
		return imageconfig.Config{}
	}
	named := m.sourceOf(ctx, files.Origin)
	if !named.Config.IsZero() && haveSameSettings(named.Defaults, files.Defaults) {
		return named.Config
	}
	m.report(Event{Output: "The ENTRYPOINT, CMD and labels of the sandbox's image are not known any more, so the template has none.\n"})
	return imageconfig.Config{}
}

// sourceOf returns an empty record if the name is gone.
func (m *commit) sourceOf(ctx context.Context, origin sandbox.Origin) Record {
	if origin.Image == "" {
		named, _ := m.catalog.getToRun(m.project, origin.Template)
		return named
	}
	pulled, _ := m.catalog.images.Lookup(ctx, m.project, origin.Image)
	return Record{Defaults: pulled.Defaults, Config: pulled.Config}
}

func haveSameSettings(a, b guest.Defaults) bool {
	return a.User == b.User && a.Dir == b.Dir && maps.Equal(a.Env, b.Env)
}

func (m *commit) tellWhatIsLeftOut(files sandbox.SavedFiles) {
	if files.Defaults.Docker {
		m.report(Event{Output: "Docker's images, containers and volumes are not kept, since /var/lib/docker is not part of a sandbox's files.\n"})
	}
	if len(files.Env) > 0 && !m.request.WithVariables {
		m.report(Event{Output: "The sandbox's own variables are not kept, since they may be secrets.\n"})
	}
}

func (m *commit) storeLayers(ctx context.Context, files sandbox.SavedFiles) ([]string, error) {
	lower, err := m.pins.LayersOf(files.ImageName)
	if err != nil {
		return nil, err
	}
	job := &build.Job{Project: m.project, Pins: m.pins}
	lower, err = job.MakeRoom(ctx, lower)
	if err != nil {
		return nil, err
	}
	filter := newLayerFilter(m.catalog.sandboxes.GatewayCertificates())
	m.layer, err = m.pins.UnpackOutput(ctx, func(w io.Writer) error {
		return filter.apply(w, func(unfiltered io.Writer) error { return files.WriteLayer(ctx, unfiltered) })
	})
	if err != nil {
		return nil, err
	}
	return append(slices.Clone(lower), m.layer), nil
}
