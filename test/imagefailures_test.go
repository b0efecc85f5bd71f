//go:build soak

package test

import (
	"io"
	"testing"

	ramet "ramet/sdk/go"
)

func TestFailedFetchesHaveACause(outer *testing.T) {
	t := newLazyTest(outer)
	s := t.s
	ctx := bounded(outer)
	b := s.box(ramet.CreateOptions{Image: t.image})
	b.run("rm /small; echo new >/small")
	b.snapshot("kept")
	b.pause()
	t.restartWithoutImages()

	// Neither the metadata nor the data of a damaged image counts as damage to the pause.
	t.bucket.isDamaging.Store(true)
	refused(outer, errorOf(b.sandbox.Resume(ctx, ramet.ResumeOptions{})), ramet.ImageUnavailable, "damaged")
	refused(outer, errorOf(s.Create(ctx, ramet.CreateOptions{Image: t.image})), ramet.ImageUnavailable, "damaged")
	t.bucket.isDamaging.Store(false)
	// A resume may still join a fetch that began while the bucket was damaging.
	eventually(outer, "the sandbox resumes", func() bool { return errorOf(b.sandbox.Resume(ctx, ramet.ResumeOptions{})) == nil })
	b.run("cat /bin/busybox >/dev/null")
	t.bucket.isDamaging.Store(true)

	// A command that has met a failure keeps that knowledge through a fork, a pause and a restart of the server.
	id := b.start(ramet.Command{Line: "head -c 1 /large1; echo met; until [ -e /go ]; do sleep 0.1; done"})
	b.awaitOutput(id, "met")
	child := b.fork(1)[0]
	b.pause()
	b.run("true")
	s.kill()
	s.startProcess(t.bucket.flags()...)
	for _, each := range []*box{b, child} {
		equal(outer, each.exec(ramet.Command{Line: "touch /go"}).Outcome, ramet.Exited)
		ended := each.finish(id)
		equal(outer, []any{ended.Outcome, ended.ExitCode}, []any{ramet.ImageFailed, 74})
		contains(outer, ended.Detail, "damaged")
	}
	contains(outer, s.script("/", "ramet exec "+b.sandbox.ID+" -- cat /large2 2>&1; echo $?"), "the server's log names the object\n125")

	// So do the calls that read files, in the guest and in the server.
	refused(outer, errorOf(b.sandbox.Files().Read(ctx, "/large3")), ramet.ImageUnavailable, "damaged")
	t.bucket.isDamaging.Store(false)
	unwarned := s.box(ramet.CreateOptions{Image: t.image})
	b.run("head -c 1 /large0")
	t.bucket.isDamaging.Store(true)
	refused(outer, errorOf(b.sandbox.Files().Read(ctx, "/large0")), ramet.ImageUnavailable, "damaged") // It fails in the middle.
	// A sandbox that has met no failure begins the download.
	copied := s.script(outer.TempDir(), "! ramet cp "+unwarned.sandbox.ID+":/large0 copy 2>&1; echo files: $(ls -A | wc -l)")
	contains(outer, copied, "damaged")
	contains(outer, copied, "files: 0")
	unwarned.remove()
	refused(outer, errorOf(s.Diff(ctx, ramet.Ref{}, b.sandbox.Now(), ramet.DiffOptions{Paths: []string{"/small"}})), ramet.ImageUnavailable, "damaged")
	exported, err := s.ExportSnapshot(ctx, "kept", ramet.ExportOptions{})
	if err == nil {
		_, err = io.Copy(io.Discard, exported)
	}
	refused(outer, err, ramet.ImageUnavailable, "damaged")

	// A step that has swallowed the error is not cached.
	build := func(name, steps string) error {
		return errorOf(s.Build(ctx, name, ramet.BuildOptions{Dockerfile: "FROM " + t.image + " AS whole\nFROM whole\n" + steps}))
	}
	const swallowing = "RUN sha256sum /large4 >/sum || true"
	refused(outer, build("run", swallowing), ramet.ImageUnavailable, "damaged")
	refused(outer, build("copy", "COPY --from=whole /large5 /copy"), ramet.ImageUnavailable, "damaged")
	start := ramet.BuildOptions{Dockerfile: "FROM " + t.image, Start: ramet.Startup{Command: "cat /large6; touch /up; sleep 999", ReadyCommand: "test -e /up"}}
	refused(outer, errorOf(s.Build(ctx, "started", start)), ramet.ImageUnavailable, "damaged")
	eventually(outer, "the metrics count the failures", func() bool {
		const series = `^ramet_image_fetch_failures_total{cause="damaged"} [1-9]`
		return s.script("/", `curl -s -H "Authorization: Bearer `+adminKey+`" `+s.url+`/metrics | grep -c '`+series+`' || true`) == "1"
	})
	t.bucket.isDamaging.Store(false)
	must(outer, build("run", swallowing))
	equal(outer, s.box(ramet.CreateOptions{Template: "run"}).run("cat /sum"), t.sums[4])
}
