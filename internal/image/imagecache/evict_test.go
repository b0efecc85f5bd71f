package imagecache

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layerdata"
	"ramet/internal/sys/errdefs"
)

// areHere returns, for each image, whether it is on the disk.
func (h *host) areHere(images ...string) (here []bool) {
	for _, image := range images {
		here = append(here, h.cache.exists(image))
	}
	return here
}

func TestTheColdestImageGoesFirstAlsoAfterARestart(t *testing.T) {
	h := newHost(t, 1)
	defer h.close()
	images := []string{h.pull("a", []int{0, 1}), h.pull("a", []int{2, 3}), h.pull("a", []int{4, 5})}
	// The kernel's clock for files is coarse, and a use sets the exact time.
	for _, image := range []string{images[1], images[2], images[0]} {
		pins := h.cache.NewPinSet("a")
		pins.Use(image)
		pins.Close()
	}
	h.restart()
	if got, want := h.cache.Recent(2), []string{images[0], images[2]}; !slices.Equal(got, want) {
		t.Errorf("the recent images are %v, want %v", got, want)
	}
	images = append(images, h.pull("a", []int{6, 7}))
	if got := h.areHere(images...); !slices.Equal(got, []bool{true, false, true, true}) {
		t.Errorf("these are here: %v", got)
	}
}

func TestAProjectWithMoreThanItsPartYieldsFirst(t *testing.T) {
	h := newHost(t, 1)
	defer h.close()
	images := []string{h.pull("modest", []int{0}), h.pull("hog", []int{0, 1, 2}), h.pull("hog", []int{3, 4, 5, 6})}
	if got := h.areHere(images...); !slices.Equal(got, []bool{true, false, true}) {
		t.Errorf("these are here: %v", got)
	}
}

func TestContentThatGrowsWithoutAPinSetCounts(t *testing.T) {
	h := newHost(t, 1)
	defer h.close()
	cold := h.pull("a", []int{0})
	pins := h.cache.NewPinSet("a")
	defer pins.unpinAll()
	_, err := storeLayer(pins, []int{1, 2, 3, 4, 5, 6, 7})
	must(t, err)
	must(t, h.cache.KeepWithinBudget(t.Context()))
	if h.cache.exists(cold) {
		t.Error("the cold image stays beyond the budget")
	}
}

func TestAnEvictionThatWouldFreeNothingStops(t *testing.T) {
	h := newHost(t, 1)
	defer h.close()
	images := []string{h.pull("a", []int{0, 1}), h.pull("a", []int{2, 3}), h.pull("a", []int{4, 5})}
	h.setNeed(images[2], NeededHere)
	must(t, h.cache.Close())
	damaged := h.cache.Path(layerNameOf("a", []int{4, 5}) + layerdata.MapExtension)
	must(t, os.Chmod(damaged, 0o600))
	must(t, os.Truncate(damaged, 200))
	must(t, os.Remove(layerdata.ContentDir(h.dir, builtin.Scope("a"))+"/segments")) // A crash leaves none.
	h.start()

	images = append(images, h.pull("a", []int{6, 7}))
	if got := h.areHere(images...); slices.Contains(got, false) {
		t.Errorf("while the damaged image is needed, these are here: %v", got)
	}
	h.setNeed(images[2], Unneeded)
	must(t, h.cache.shrinkToBudget(t.Context()))
	if got := h.areHere(images...); !slices.Equal(got, []bool{true, true, false, true}) {
		t.Errorf("these are here: %v", got)
	}
	if got := h.cache.Bytes(builtin.Scope("a")); got > 1<<20 {
		t.Errorf("the images take %d bytes", got)
	}
}

func TestASurveyTellsOwnBytesFromSharedOnes(t *testing.T) {
	h := newHost(t, 100)
	defer h.close()
	template := h.pull("a", []int{0, 1, 2}, []int{3})
	h.setNeed(template, NeededHere)
	pulled := h.pull("a", []int{2, 1, 4, 5, 6})
	h.pull("b", []int{0, 1, 2})
	pins := h.cache.NewPinSet("a")
	mount, err := storeLayer(pins, []int{0, 7, 8})
	must(t, err)
	pins.CacheStep(CacheMountPrefix+"key", mount)
	pins.Close()

	s := h.survey("a")
	// Everything but the files' content is less than one file.
	got := map[string][2]int64{}
	for _, image := range s.Images {
		got[image.Image] = [2]int64{image.OwnBytes / fileBytes, image.SharedBytes / fileBytes}
	}
	if len(got) != 2 || got[template] != [2]int64{1, 3} || got[pulled] != [2]int64{3, 2} {
		t.Errorf("the images have these own and shared files: %v", got)
	}
	for group, want := range map[Group][2]int64{PulledImages: {5, 3}, TemplateImages: {2, 0}, CacheMounts: {2, 2}, BuildSteps: {0, 0}} {
		amount := s.Groups[group]
		if got := [2]int64{amount.Bytes / fileBytes, amount.ReclaimableBytes / fileBytes}; got != want {
			t.Errorf("the group %d has %v files in all and reclaimable, want %v", group, got, want)
		}
	}
}

func TestAPruneSparesWhatHasComeIntoUseSinceItsSurvey(t *testing.T) {
	h := newHost(t, 100)
	defer h.close()
	images := []string{h.pull("a", []int{0}), h.pull("a", []int{1}), h.pull("a", []int{2}), h.pull("a", []int{3})}
	s := h.survey("a")
	h.pull("a", []int{0})
	h.cache.NewPinSet("a").pin(images[1])
	h.setNeed(images[2], NeededAnywhere)
	h.inStore[images[2]] = true
	must(t, h.cache.Prune(t.Context(), s))
	if got := h.areHere(images...); !slices.Equal(got, []bool{true, true, true, false}) {
		t.Errorf("these are here: %v", got)
	}
	var files int64
	var count int
	for _, amount := range s.Groups {
		files += amount.ReclaimableBytes
		count += amount.ReclaimableCount
	}
	if count != 1 || files/fileBytes != 1 {
		t.Errorf("the prune reports %d images with %d bytes", count, files)
	}
}

func TestOnlyAPruneOfAllRemovesAnUnusedBuiltInImage(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	h := newHost(t, 100)
	defer h.close()
	images := []string{"unused.erofs", "pinned.erofs", "needed.erofs", "base.erofs"}
	for _, image := range images {
		must(t, os.WriteFile(h.cache.Path(image), make([]byte, fileBytes), 0o600))
	}
	must(t, os.WriteFile(h.cache.Path("base.index"), []byte("ramet layer index 1\n"), 0o600))
	h.cache.NewPinSet("").Use("pinned.erofs")
	h.setNeed("needed.erofs", NeededAnywhere)
	pins := h.cache.NewPinSet("a")
	own, err := storeLayer(pins, []int{0})
	must(t, err)
	template, err := pins.Assemble(t.Context(), []string{"base", own})
	must(t, err)
	pins.Close()
	h.setNeed(template, NeededHere)

	h.prune("a")
	h.cache.Discard(images...)
	if got := h.areHere(images...); slices.Contains(got, false) {
		t.Errorf("after a project's prune, these are here: %v", got)
	}
	h.prune("")
	if got := h.areHere(images...); !slices.Equal(got, []bool{false, true, true, true}) {
		t.Errorf("these are here: %v", got)
	}
	h.setNeed(template, Unneeded)
	h.prune("")
	if h.cache.exists("base.erofs") || h.cache.exists("base.index") {
		t.Error("the base of a removed template stays")
	}
}

func TestNothingIsRemovedInDoubt(t *testing.T) {
	h := newHost(t, 100)
	defer h.close()
	damaged := h.pull("a", []int{0})
	h.setNeed(damaged, NeededHere)
	parts := h.cache.Path(withoutExtension(damaged) + builtin.PartsExtension)
	must(t, errors.Join(os.Remove(parts), os.WriteFile(parts, []byte("{"), 0o600)))
	h.restart()
	layerName := layerNameOf("a", []int{0})
	h.cache.Discard(layerName)
	h.prune("")
	must(t, checkLayer(h.cache, layerName, []int{0}))

	unneeded := h.pull("b", []int{0})
	h.cache.config.Needs = func(context.Context) (NeedOf, error) { return nil, errors.New("a snapshot is damaged") }
	h.cache.Discard(unneeded)
	if !h.cache.exists(unneeded) || !errdefs.Is(h.survey("b").Obstacle, errdefs.Conflict) {
		t.Error("an image counts as unneeded although the snapshots cannot be read")
	}
}

func TestPrunesAndEvictionsLeavePinnedImagesWhole(t *testing.T) {
	h := newHost(t, 1)
	defer h.close()
	pullAndRead := func(layers ...[]int) error {
		pins := h.cache.NewPinSet("a")
		defer pins.Close()
		image, err := storeImage(pins, layers...)
		if err != nil {
			return err
		}
		return checkImage(h.cache, image, layers...)
	}
	prune := func() error {
		s, err := h.cache.Survey(t.Context(), SurveyOptions{UsedBefore: time.Now(), GroupOf: func(string) Group { return PulledImages }})
		if err != nil {
			return err
		}
		return h.cache.Prune(t.Context(), s)
	}
	var workers sync.WaitGroup
	for worker := range 3 {
		workers.Go(func() {
			for round := range 20 {
				if err := errors.Join(pullAndRead([]int{0, round % 3}, []int{3 + (worker+round)%6}), prune()); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
}
