package imagecache

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layerdata"
)

// Each run stores dozens of images, so the test makes fewer runs than usual. The flag -rapid.checks still overrides this.
func init() {
	if err := flag.Set("rapid.checks", "12"); err != nil {
		panic(err)
	}
}

var modelProjects = []string{"a", "b"}

// model drives a cache with a tight budget, and knows what must be on its disk.
type model struct {
	*host
	// layersOf has every image that has been made, and filesOf every layer.
	layersOf map[string][][]int
	filesOf  map[string][]int
	// pinned has the open sets, each with the image or the layer that it holds.
	pinned map[string]*PinSet
	// promised has the images that were on the disk when their needs were recorded, and have not been evicted to the store since.
	promised map[string]bool
}

func (m *model) drawLayer(t *rapid.T, project string) []int {
	files := rapid.SliceOfNDistinct(rapid.IntRange(0, 7), 1, 2, rapid.ID).Draw(t, "files")
	m.filesOf[layerNameOf(project, files)] = files
	return files
}

func drawKey[Value any](t *rapid.T, from map[string]Value) string {
	if len(from) == 0 {
		t.Skip("there is nothing to choose from")
	}
	return rapid.SampledFrom(slices.Sorted(maps.Keys(from))).Draw(t, "name")
}

func (m *model) drawStoredImage(t *rapid.T) string {
	here := maps.Clone(m.layersOf)
	maps.DeleteFunc(here, func(image string, _ [][]int) bool { return !m.cache.exists(image) })
	return drawKey(t, here)
}

// finish keeps a set open, or closes it.
func (m *model) finish(t *rapid.T, pins *PinSet, file string) {
	if m.pinned[file] == nil && rapid.Bool().Draw(t, "stays pinned") {
		m.pinned[file] = pins
		return
	}
	pins.Close()
}

func (m *model) pullImage(t *rapid.T) {
	project := rapid.SampledFrom(modelProjects).Draw(t, "project")
	layers := [][]int{m.drawLayer(t, project), m.drawLayer(t, project)}
	pins := m.cache.NewPinSet(project)
	image, err := storeImage(pins, layers...)
	must(t, err)
	m.layersOf[image] = layers
	m.finish(t, pins, image)
}

func (m *model) buildStep(t *rapid.T) {
	project := rapid.SampledFrom(modelProjects).Draw(t, "project")
	pins := m.cache.NewPinSet(project)
	name, err := storeLayer(pins, m.drawLayer(t, project))
	must(t, err)
	pins.CacheStep(rapid.SampledFrom([]string{"one", "two", CacheMountPrefix}).Draw(t, "key"), name)
	m.finish(t, pins, name+builtin.IndexExtension)
}

func (m *model) unpin(t *rapid.T) {
	file := drawKey(t, m.pinned)
	m.pinned[file].Close()
	delete(m.pinned, file)
}

func (m *model) changeNeed(t *rapid.T) {
	image := m.drawStoredImage(t)
	need := rapid.SampledFrom([]Need{Unneeded, NeededAnywhere, NeededHere}).Draw(t, "need")
	m.setNeed(image, need)
	m.promised[image] = need != Unneeded
	m.inStore[image] = rapid.Bool().Draw(t, "is in the store")
}

func (m *model) startOrStop(t *rapid.T) {
	image := m.drawStoredImage(t)
	if m.running[image] == nil {
		m.run(image)
	} else {
		m.stop(image)
	}
}

// keepsPromises runs a removal that may take nothing that is needed, not even what the store has.
func (m *model) keepsPromises(t *rapid.T, remove func()) {
	remove()
	for image, isPromised := range m.promised {
		if isPromised && !m.cache.exists(image) {
			t.Fatalf("the needed image %v was removed", m.layersOf[image])
		}
	}
}

func (m *model) discard(t *rapid.T) {
	names := []string{drawKey(t, m.layersOf), drawKey(t, m.filesOf)}
	m.keepsPromises(t, func() { m.cache.Discard(names...) })
}

func (m *model) pruneSome(t *rapid.T) {
	project := rapid.SampledFrom([]string{"", "a"}).Draw(t, "project")
	ofOther := m.du(builtin.Scope("b") + "*")
	before := m.dataBytes()
	var promised int64
	m.keepsPromises(t, func() {
		for _, amount := range m.prune(project).Groups {
			promised += amount.ReclaimableBytes
		}
	})
	// The report also has the ledgers, whose sizes change as they are closed.
	if freed := before - m.dataBytes(); promised < freed || promised > freed+2*maxLedgerBytes {
		t.Fatalf("the prune reports %d bytes, and has freed %d", promised, freed)
	}
	if project == "a" && m.du(builtin.Scope("b")+"*") != ofOther {
		t.Fatalf("one project's prune has removed another's files")
	}
	for _, amount := range m.survey(project).Groups {
		if amount.ReclaimableBytes > 0 {
			t.Fatalf("the prune has left %+v", amount)
		}
	}
}

// maxLedgerBytes is less than one file, and more than the ledger of a model's project.
const maxLedgerBytes = fileBytes / 4

func (m *model) dataBytes() int64 { return m.du("*-*") + m.du("content/*/"+layerdata.DataFile) }

// crash leaves one piece of work half done, and starts a new cache. Sentries outlive the server, and pins do not.
func (m *model) crash(t *rapid.T) {
	project := rapid.SampledFrom(modelProjects).Draw(t, "project")
	pins := m.cache.NewPinSet(project)
	files := m.drawLayer(t, project)
	name := layerNameOf(project, files)
	_, err := storeMap(pins, name, files)
	must(t, err)
	if !m.cache.exists(name+builtin.IndexExtension) && rapid.Bool().Draw(t, "has only content") {
		must(t, os.Remove(m.cache.Path(name+layerdata.MapExtension)))
	}
	temp, err := pins.newTempFile()
	must(t, err)
	must(t, temp.Close())
	_, err = m.cache.contents.of(name).NewWriter() // An open writer keeps the ledger from being closed in good order.
	must(t, err)
	for _, image := range slices.Sorted(maps.Keys(m.layersOf)) {
		if m.cache.exists(image) && !m.mustStay(image) && rapid.Bool().Draw(t, "is half removed") {
			must(t, os.Remove(m.cache.Path(image)))
			delete(m.promised, image)
		}
	}
	clear(m.pinned)
	m.restart()
}

func (m *model) mustStay(image string) bool {
	mayBeFetched := m.needOf(image) == NeededAnywhere && m.inStore[image]
	return m.pinned[image] != nil || m.running[image] != nil || (m.promised[image] && !mayBeFetched)
}

// evict checks that nothing is left that could have gone, unless the cache is within its budget.
func (m *model) evict(t *rapid.T) {
	must(t, m.cache.shrinkToBudget(context.Background()))
	if sum(m.cache.bytesByScope()) <= int64(m.budgetMiB)<<20 {
		return
	}
	for image := range m.layersOf {
		if m.cache.exists(image) && !m.mustStay(image) && (m.needOf(image) == Unneeded || m.inStore[image]) && m.needOf(image) != NeededHere {
			t.Fatalf("the image %v stays beyond the budget", m.layersOf[image])
		}
	}
}

func (m *model) check(t *rapid.T) {
	for image, layers := range m.layersOf {
		if m.cache.exists(image) {
			must(t, checkImage(m.cache, image, layers...))
			continue
		}
		if m.mustStay(image) {
			t.Fatalf("the image %v is gone", layers)
		}
		delete(m.promised, image)
	}
	for name, files := range m.filesOf {
		if index := name + builtin.IndexExtension; m.pinned[index] != nil || m.cache.exists(index) {
			must(t, checkLayer(m.cache, name, files))
		}
	}
	for _, project := range modelProjects {
		m.checkAccounts(t, project)
	}
}

// checkAccounts compares the cache's counts with the disk, and the disk with the distinct files of the layers.
func (m *model) checkAccounts(t *rapid.T, project string) {
	scope := builtin.Scope(project)
	distinct := make(map[int]bool)
	for name, files := range m.filesOf {
		if strings.HasPrefix(name, scope) && m.cache.exists(name+builtin.IndexExtension) {
			for _, file := range files {
				distinct[file] = true
			}
		}
	}
	content := m.du("content/" + strings.TrimSuffix(scope, "-") + "/" + layerdata.DataFile)
	if want := int64(len(distinct)) * fileBytes; content < want || content > want+maxLedgerBytes {
		t.Fatalf("the content takes %d bytes, and the layers have %d", content, want)
	}
	held, err := m.cache.DiskHeldBy(project)
	must(t, err)
	if want := m.du(scope+"*") + m.cache.contents.of(scope).Bytes(); held != want {
		t.Fatalf("the project is charged %d bytes, and has %d", held, want)
	}
	var surveyed int64
	for _, amount := range m.survey(project).Groups {
		surveyed += amount.Bytes
	}
	if len(distinct) > 0 && surveyed != held {
		t.Fatalf("the survey adds up to %d bytes of %d", surveyed, held)
	}
}

func (m *model) checkNothingLeaks(t *rapid.T) {
	for _, pins := range m.pinned {
		pins.Close()
	}
	for image := range m.running {
		m.stop(image)
	}
	clear(m.needs)
	m.prune("")
	entries, err := os.ReadDir(m.dir)
	must(t, err)
	for _, entry := range entries {
		if entry.Name() != layerdata.ContentRoot {
			t.Fatalf("%s is left", entry.Name())
		}
	}
	if left := m.dataBytes(); left > maxLedgerBytes {
		t.Fatalf("%d bytes of content are left", left)
	}
	if left := fmt.Sprint(slices.Collect(maps.Keys(m.cache.inventory.entries))); left != "[]" {
		t.Fatalf("the inventory still has %s", left)
	}
}

func TestNothingNeededGoesAndNothingLeaks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{
			host:     newHost(t, 1),
			layersOf: make(map[string][][]int),
			filesOf:  make(map[string][]int),
			pinned:   make(map[string]*PinSet),
			promised: make(map[string]bool),
		}
		defer m.close()
		actions := []func(*rapid.T){
			m.pullImage, m.pullImage, m.pullImage, m.buildStep, m.unpin, m.unpin, m.changeNeed, m.changeNeed, m.startOrStop,
			m.discard, m.pruneSome, m.evict, m.crash,
		}
		t.Repeat(map[string]func(*rapid.T){
			"act": func(t *rapid.T) { actions[rapid.IntRange(0, len(actions)-1).Draw(t, "action")](t) },
			"":    m.check,
		})
		m.checkNothingLeaks(t)
	})
}
