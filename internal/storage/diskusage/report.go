package diskusage

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"

	"ramet/internal/sandbox"
	"ramet/internal/storage/datadir"
)

// Report measures a project's data. The totals of the whole server add up to what du says of the data directory.
func (s *Service) Report(ctx context.Context, project string) (Report, error) {
	done, err := s.awaitTurn(ctx, project)
	if err != nil {
		return Report{}, err
	}
	defer done()
	m := &measurement{Config: s.config, project: project, du: newDU()}
	steps := []func(context.Context) error{m.addImages, m.addSnapshots, m.addVolumes, m.addProjectsArtifacts, m.addProjectsLogs}
	if project == "" {
		steps = []func(context.Context) error{m.addImages, m.addRuntimes, m.addSnapshots, m.addVolumes, m.addArtifacts, m.addDatabase, m.addRest}
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return Report{}, err
		}
	}
	m.addRunning()
	sortBySize(m.report.Items)
	return m.report, context.Cause(ctx)
}

func sortBySize(items []Item) {
	slices.SortFunc(items, func(a, b Item) int {
		return cmp.Or(cmp.Compare(b.OwnBytes, a.OwnBytes), cmp.Compare(b.SharedBytes, a.SharedBytes), cmp.Compare(a.ID, b.ID))
	})
}

// measurement is one report in the making.
type measurement struct {
	Config
	project string
	du      *du
	report  Report
	// imageBytes is what the totals have of the directory of images.
	imageBytes int64
}

func (m *measurement) add(total Total) { m.report.Totals = append(m.report.Totals, total) }

func (m *measurement) path(parts ...string) string {
	return filepath.Join(m.DataDir, filepath.Join(parts...))
}

func (m *measurement) addImages(ctx context.Context) error {
	images, err := m.surveyImages(ctx, m.project, 0)
	if err != nil {
		return err
	}
	m.report.Totals = append(m.report.Totals, images.totals()...)
	m.report.Items = append(m.report.Items, images.items()...)
	for _, total := range images.totals() {
		m.imageBytes += total.Bytes
	}
	return nil
}

func (m *measurement) addRuntimes(ctx context.Context) error {
	total, items, err := m.measureRuntimes(ctx, m.du)
	if err != nil {
		return err
	}
	m.add(total)
	m.report.Items = append(m.report.Items, items...)
	return nil
}

func (c Config) measureRuntimes(ctx context.Context, du *du) (Total, []Item, error) {
	runtimes, err := c.Backend.Runtimes()
	if err != nil {
		return Total{}, nil, err
	}
	total := Total{Kind: Runtimes, Count: len(runtimes)}
	var items []Item
	for _, runtime := range runtimes { // The needed ones come first, and so count the files that they share.
		item := Item{Kind: Runtimes, ID: filepath.Base(runtime.Dir), OwnBytes: du.measure(ctx, runtime.Dir), IsReclaimable: !runtime.IsNeeded}
		total.Bytes += item.OwnBytes
		if item.IsReclaimable {
			total.Reclaimable += item.OwnBytes
			total.reclaimableCount++
		}
		items = append(items, item)
	}
	return total, items, nil
}

// addSnapshots counts the named snapshots first, so that they have the layers which they share with sandboxes.
func (m *measurement) addSnapshots(ctx context.Context) error {
	stored, err := m.Backend.Snapshots().List()
	if err != nil {
		return err
	}
	owners, err := m.DB.Sandboxes.SnapshotOwners(ctx, m.project)
	if err != nil {
		return err
	}
	named := Total{Kind: Snapshots}
	var others []string
	for _, name := range stored {
		owner, isRecorded := owners[name]
		if isRecorded && owner == name {
			named.Count++
			named.Bytes += m.du.measure(ctx, m.path(datadir.Snapshots, name))
		} else if isRecorded || m.project == "" {
			others = append(others, name)
		}
	}
	m.add(named)

	ofSandboxes := Total{Kind: Sandboxes}
	sandboxes := make(map[string]bool)
	for _, name := range others {
		ofSandboxes.Bytes += m.du.measure(ctx, m.path(datadir.Snapshots, name))
		sandboxes[owners[name]] = true
	}
	delete(sandboxes, "") // No record names a snapshot that is being written or removed.
	ofSandboxes.Count = len(sandboxes)
	m.add(ofSandboxes)
	return nil
}

func (m *measurement) addVolumes(ctx context.Context) error {
	total := Total{Kind: Volumes}
	for _, volume := range m.Volumes.List(m.project) {
		if volume.Host {
			continue
		}
		total.Count++
		bytes, isWhole := m.du.walk(ctx, m.path(datadir.Volumes, volume.ID))
		if !isWhole {
			bytes = max(bytes, volume.UsedBytes)
		}
		total.Bytes += bytes
	}
	m.add(total)
	return nil
}

func (m *measurement) addArtifacts(ctx context.Context) error {
	total := Total{Kind: Artifacts}
	for _, name := range namesIn(m.path(datadir.Artifacts)) {
		total.Count++
		total.Bytes += m.du.measure(ctx, m.path(datadir.Artifacts, name))
	}
	m.add(total)
	return nil
}

func (m *measurement) addProjectsArtifacts(ctx context.Context) error {
	ids, err := m.DB.Artifacts.ArtifactIDs(ctx, m.project)
	if err != nil {
		return err
	}
	total := Total{Kind: Artifacts}
	for _, id := range ids {
		if path := m.path(datadir.Artifacts, id); exists(path) { // A fleet has its artifacts in the bucket.
			total.Count++
			total.Bytes += m.du.measure(ctx, path)
		}
	}
	m.add(total)
	return nil
}

// addProjectsLogs has only the logs of builds, since all projects share the pages of the other logs.
func (m *measurement) addProjectsLogs(ctx context.Context) error {
	bytes, err := m.DB.BuildLogBytes(ctx, m.project)
	m.add(Total{Kind: Logs, Bytes: bytes})
	return err
}

var databaseFiles = []string{datadir.DatabaseFile, datadir.DatabaseFile + "-wal", datadir.DatabaseFile + "-shm"}

func (m *measurement) addDatabase(ctx context.Context) error {
	logs, err := m.DB.LogBytes(ctx)
	if err != nil {
		return err
	}
	var all int64
	for _, file := range databaseFiles {
		all += m.du.measure(ctx, m.path(file))
	}
	logs = min(logs, all)
	m.add(Total{Kind: Logs, Bytes: logs + m.du.measure(ctx, m.path("fetcher.log"))})
	m.add(Total{Kind: Database, Bytes: all - logs, Reclaimable: min(m.DB.LongWALBytes(), all-logs)})
	return nil
}

// addRest measures all that the other steps have not. The image cache has counted its files without du.
func (m *measurement) addRest(ctx context.Context) error {
	aside := datadir.AsideIn(m.DataDir)
	items, err := aside.Items()
	if err != nil {
		return err
	}
	m.add(Total{Kind: SetAside, Count: len(items), Bytes: m.du.measure(ctx, aside.Path())})
	restOfImages := max(0, m.du.measure(ctx, m.path("images"))-m.imageBytes)
	m.add(Total{Kind: Other, Bytes: restOfImages + m.du.measure(ctx, m.DataDir)})
	return nil
}

func (m *measurement) addRunning() {
	files := make(sandbox.Usage)
	for _, machine := range m.runningMachines(m.project) {
		maps.Copy(files, machine.DiskInUse())
	}
	m.report.RunningBytes = files.Total()
}

func (c Config) runningMachines(project string) (machines []sandbox.Machine) {
	for _, in := range c.Engine.Sandboxes.Instances() {
		if project == "" || in.Project() == project {
			machines = append(machines, in.Machine())
		}
	}
	return machines
}
