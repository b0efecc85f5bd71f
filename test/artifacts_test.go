package test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

func TestArtifactsOutliveTheirSandbox(t *testing.T) {
	s := startServerProcess(t)
	ctx, b := bounded(t), s.box(usual)
	const page = "<script>alert(1)</script>"
	b.run(`mkdir out; echo -n '` + page + `' >'out/é "a".html'; head -c 2M /dev/zero >large`)
	saved, err := b.sandbox.SaveArtifact(ctx, `out/é "a".html`, ramet.ArtifactOptions{})
	equal(t, []any{saved.SHA256, err}, []any{fmt.Sprintf("%x", sha256.Sum256([]byte(page))), nil})
	brief, err := b.sandbox.SaveArtifact(ctx, "large", ramet.ArtifactOptions{TTL: time.Second})
	must(t, err)
	directory := s.script("/", "ramet artifact save "+b.sandbox.ID+" out")
	refused(t, errorOf(b.sandbox.SaveArtifact(ctx, "missing", ramet.ArtifactOptions{})), ramet.NotFound, "missing")
	refused(t, errorOf(b.sandbox.SaveArtifact(ctx, "/etc/shadow", ramet.ArtifactOptions{})), ramet.PermissionDenied, "shadow")
	refused(t, errorOf(b.sandbox.SaveArtifact(ctx, "large", ramet.ArtifactOptions{Name: "a\r\nb"})), ramet.InvalidArgument, "name")
	must(t, s.SetQuota(ctx, "default", ramet.Quota{ArtifactMiB: 3}))
	refused(t, errorOf(b.sandbox.SaveArtifact(ctx, "large", ramet.ArtifactOptions{})), ramet.LimitReached, "3 MiB")
	link, err := s.LinkArtifact(ctx, saved.ID, 0)
	must(t, err)
	short, err := s.LinkArtifact(ctx, saved.ID, time.Millisecond)
	must(t, err)
	must(t, b.sandbox.Delete(ctx))
	time.Sleep(max(time.Until(brief.ExpiresAt), time.Until(short.ExpiresAt)))
	s.kill()
	s.startProcess()

	response, body := get(t, link.URL)
	equal(t, []string{body, response.Header.Get("Content-Type"), response.Header.Get("Content-Disposition")},
		[]string{page, "application/octet-stream", `attachment; filename*=utf-8''%C3%A9%20%22a%22.html`})
	_, body = get(t, link.URL, "Range", "bytes=1-6")
	equal(t, body, "script")
	for _, address := range []string{short.URL, strings.Replace(link.URL, "expires=", "expires=9", 1), strings.Replace(link.URL, saved.ID, directory, 1), strings.Split(link.URL, "?")[0]} {
		response, _ := get(t, address)
		equal(t, response.StatusCode, 403)
	}
	equal(t, s.script("/", "ramet artifact ls | grep -c out.tar; ramet artifact get "+directory+" - | tar xO"), "1\n"+page)
	refused(t, errorOf(s.GetArtifact(ctx, brief.ID)), ramet.NotFound, "no artifact")
	refused(t, errorOf(s.tenant().LinkArtifact(ctx, saved.ID, 0)), ramet.NotFound, "no artifact")
	must(t, s.DeleteArtifact(ctx, saved.ID))
	response, _ = get(t, link.URL)
	equal(t, response.StatusCode, 404)
	eventually(t, "the expired one is removed", func() bool { return len(glob(s.dataDir+"/artifacts/*")) == byFleet(1, 0) })
}

// Nobody can see or delete an expired one, so it must not hold on to anything. The server's teardown checks the disk.
func TestExpiredArtifactGivesItsRoomBack(t *testing.T) {
	s := startServer(t)
	ctx, b := bounded(t), s.box(usual)
	b.run("head -c 2M /dev/zero >large")
	must(t, s.SetQuota(ctx, "default", ramet.Quota{ArtifactMiB: 3}))
	brief := ramet.ArtifactOptions{TTL: time.Millisecond}
	must(t, errorOf(b.sandbox.SaveArtifact(ctx, "large", brief)))
	time.Sleep(brief.TTL)
	must(t, errorOf(b.sandbox.SaveArtifact(ctx, "large", brief)))
}
