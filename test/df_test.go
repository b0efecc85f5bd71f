package test

import (
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

// diskTotals returns the one node's report, and its totals by kind.
func diskTotals(t *testing.T, client *ramet.Client) (ramet.DiskUsage, map[string]ramet.DiskTotal) {
	t.Helper()
	reports, err := client.DiskUsage(bounded(t), ramet.DiskOptions{})
	must(t, err)
	equal(t, len(reports), 1)
	totals := make(map[string]ramet.DiskTotal)
	for _, total := range reports[0].Totals {
		totals[total.Kind] = total
	}
	return reports[0], totals
}

func (s *testServer) du() int64 {
	s.t.Helper()
	bytes, err := strconv.ParseInt(s.script(s.dataDir, "du -s --block-size=1 . 2>/dev/null | cut -f1"), 10, 64)
	must(s.t, err)
	return bytes
}

func TestAllThatDeletedThingsTookCanBeSeenAndFreed(t *testing.T) {
	w := newInternet(t)
	ctx := bounded(t)
	it := imageTest{t, startServerProcess(t, w.flags()...), w.serveRegistry(), busybox(t)}
	s := it.s
	s.kill()
	oldImage := s.dataDir + "/images/" + strings.Repeat("0", 64) + ".erofs"
	must(t, os.WriteFile(oldImage, randomBytes(1<<20, 1), 0o400))
	s.startProcess(w.flags()...)

	reference := it.push("df", file("large", string(randomBytes(2<<20, 2))))
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/Dockerfile", []byte("FROM "+reference+"\nRUN head -c 3m /dev/urandom >built\n"), 0o600))
	s.script(dir, "ramet template build own . --start 'sleep 1000'") // Its first create earns it a pool.
	b := it.box(ramet.CreateOptions{Template: "own"})
	b.run("head -c 1m /dev/urandom >kept")
	b.snapshot("kept")
	b.run("head -c 1m /dev/urandom >paused")
	b.pause()
	must(t, errorOf(s.volume("data", 10).Write(ctx, "/file", randomBytes(1<<20, 3))))

	// The database grows meanwhile, so the sums are compared until both see the same.
	eventually(t, "the totals add up to what du says", func() bool {
		report, _ := diskTotals(t, s.Client)
		return report.SizeBytes == s.du()
	})
	_, totals := diskTotals(t, s.Client)
	for kind, leastMiB := range map[string]int64{"images": 2, "templates": 3, "snapshots": 1, "sandboxes": 1, "volumes": 1, "runtimes": 1} {
		equal(t, []any{kind, totals[kind].Count, totals[kind].SizeBytes>>20 >= leastMiB}, []any{kind, 1, true})
	}
	equal(t, []int64{totals["templates"].ReclaimableBytes, totals["built_in_images"].ReclaimableBytes >> 20}, []int64{0, 1})
	equal(t, totals["logs"].SizeBytes > 0, true)

	tenant := s.tenant()
	ofTenant, _ := diskTotals(t, tenant)
	equal(t, []any{ofTenant.Project, ofTenant.SizeBytes, len(ofTenant.Items)}, []any{"tenant", int64(0), 0})
	refused(t, errorOf(tenant.Prune(ctx, ramet.PruneOptions{DiskOptions: ramet.DiskOptions{Project: "*"}})), ramet.PermissionDenied, "admin")
	refused(t, errorOf(s.DiskUsage(ctx, ramet.DiskOptions{Node: "other"})), ramet.NotFound, "no such node")
	must(t, errorOf(tenant.Prune(ctx, ramet.PruneOptions{})))
	equal(t, len(glob(oldImage)), 1)

	// The paused sandbox keeps the image of its deleted template.
	s.script("/", "ramet template rm own")
	contains(t, s.script("/", "ramet prune"), "built-in images  1      1.0 MiB")
	equal(t, b.run("cat large built kept | wc -c"), itoa(6<<20))
	must(t, errorOf(s.Prune(ctx, ramet.PruneOptions{})))
	equal(t, b.run("cat built | wc -c"), itoa(3<<20))

	must(t, b.sandbox.Delete(ctx))
	must(t, s.DeleteSnapshot(ctx, "kept"))
	spared, err := s.Prune(ctx, ramet.PruneOptions{UnusedFor: time.Hour})
	must(t, err)
	equal(t, len(spared[0].Items), 0)
	var planned []ramet.Pruned
	must(t, json.Unmarshal([]byte(s.script("/", "ramet prune --dry-run --json")), &planned))
	contains(t, s.script("/", "ramet df"), "unnamed images")
	pruned, err := s.Prune(ctx, ramet.PruneOptions{})
	must(t, err)
	equal(t, []any{pruned[0].Items, pruned[0].FreedBytes>>20 >= 5}, []any{planned[0].Items, true})
	equal(t, glob(s.dataDir+"/images/*-*"), nil)
	report, totals := diskTotals(t, s.Client)
	equal(t, []int64{report.ReclaimableBytes, totals["sandboxes"].SizeBytes, totals["other"].SizeBytes >> 20}, []int64{0, 0, 16}) // That is the reserve.
	equal(t, it.box(ramet.CreateOptions{Image: reference}).run("cat large | wc -c"), itoa(2<<20))
	equal(t, s.box(usual).run("echo -n base"), "base")
}

func TestOnlyWhatTheStoreHasIsEvictedAndItComesBack(t *testing.T) {
	w := newInternet(t)
	store := t.TempDir()
	it := imageTest{t, startServerProcess(t, w.flags("--image-store", store, "--image-mib", "7")...), w.serveRegistry(), busybox(t)}
	s := it.s
	pushLarge := func(index int) string {
		return it.push("app:"+itoa(index), file("own", itoa(index)), file("large", string(randomBytes(2<<20, byte(index)))))
	}
	s.buildFrom("own", "FROM "+pushLarge(0))
	reference := pushLarge(1)
	paused := it.box(ramet.CreateOptions{Image: reference})
	sum := paused.run("md5sum large")
	paused.pause()
	s.script("/", "ramet image rm "+reference) // Now only the pause names the image.
	running := it.box(ramet.CreateOptions{Image: pushLarge(2)})
	for index := 3; index < 6; index++ {
		must(t, errorOf(s.Pull(bounded(t), pushLarge(index), ramet.PullOptions{})))
	}
	report, totals := diskTotals(t, s.Client)
	var here []string
	for _, item := range report.Items {
		if item.Project != "" {
			here = append(here, strings.TrimPrefix(strings.Join(item.Names, " "), registryHost))
		}
	}
	slices.Sort(here)
	equal(t, []any{here, totals["templates"].Count}, []any{[]string{"/app:2", "/app:5"}, 0})

	equal(t, running.run("cat own"), "2")
	equal(t, paused.run("md5sum large"), sum)
	equal(t, it.box(ramet.CreateOptions{Template: "own"}).run("cat own"), "0")
}
