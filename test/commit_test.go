package test

import (
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	ramet "ramet/sdk/go"
)

// exportedConfig returns the JSON of a template's configuration, as an export has it.
func (t imageTest) exportedConfig(template string) string {
	return t.s.script(t.TempDir(), "ramet image export "+template+` - | grep -ao '"config":{"[A-Z].*}}' | head -1`)
}

func commits(t imageTest) {
	must(t.T, errorOf(t.s.SetSecret(bounded(t.T), "TOKEN", "a long enough value", ramet.Binding{Hosts: []string{"ok.test"}})))
	must(t.T, errorOf(t.s.CreateVolume(bounded(t.T), "work", 0)))
	config := v1.Config{Env: []string{"A=image"}, Cmd: []string{"serve"}, OnBuild: []string{"COPY --from=template:private / /stolen"}}
	b := t.box(ramet.CreateOptions{
		Image:   t.registry.push("committed", imageOf(t.T, config, t.base)),
		Env:     map[string]string{"OWN": "s3cret"},
		Mounts:  []ramet.Mount{{Volume: "work", Path: "/work"}},
		Network: ramet.Network{Secrets: []string{"TOKEN"}, Egress: ramet.Egress{Allow: []string{"ok.test"}}},
	})
	b.run("test -s /etc/ssl/certs/ca-certificates.crt; echo kept >/note; echo mounted >/work/note; rm /bin/wc")
	sleeper := b.start(ramet.Command{Line: "sleep 1000"})

	log := t.s.script("/", "ramet template commit "+b.sandbox.ID+" saved -e B=given --memory-mib 300 2>&1")
	contains(t.T, log, "own variables are not kept")
	equal(t.T, b.run("cat /note /work/note"), "kept\nmounted")
	must(t.T, b.process(sleeper).Signal(bounded(t.T), "SIGCONT"))
	made := t.of("saved")
	equal(t.T, made.run("echo $A $B $OWN $TOKEN; cat /note; ls /work; test ! -L /bin/wc"), "image given\nkept")
	equal(t.T, made.sandbox.Network.Allow, []string{"ok.test"})
	equal(t.T, made.sandbox.Network.Secrets, nil)
	equal(t.T, made.sandbox.MemoryMiB, 300)
	equal(t.T, t.s.script("/", "ramet image export saved - | grep -ac 'BEGIN CERTIFICATE' || true"), "0")
	contains(t.T, t.exportedConfig("saved"), `"Env":["A=image","B=given"],"Cmd":["serve"]`)
	t.mustBuild("saved:child", ramet.BuildOptions{Dockerfile: "FROM template:saved"}) // The image's trigger would fail.

	// A paused sandbox stays paused, and a failure leaves the name where it was.
	b.run("echo later >/note")
	b.pause()
	must(t.T, errorOf(t.s.Commit(bounded(t.T), b.sandbox.Now(), "saved", ramet.CommitOptions{WithVariables: true})))
	now, err := t.s.Get(bounded(t.T), b.sandbox.ID)
	must(t.T, err)
	equal(t.T, string(now.State), "paused")
	made.run("touch /bin/.wh.sh")
	snapshot := made.snapshot("")
	refused(t.T, errorOf(t.s.Commit(bounded(t.T), ramet.Ref{Snapshot: snapshot.ID}, "saved", ramet.CommitOptions{})), ramet.InvalidArgument, "marks a deletion")
	refused(t.T, errorOf(t.s.tenant().Commit(bounded(t.T), made.sandbox.Now(), "saved", ramet.CommitOptions{})), ramet.NotFound, made.sandbox.ID)
	equal(t.T, strings.Fields(t.of("saved").run("echo $OWN; cat /note")), []string{"s3cret", "later"})

	t.s.deleteAllBut("")
	must(t.T, t.s.DeleteSnapshot(bounded(t.T), snapshot.ID))
	must(t.T, t.s.DeleteTemplate(bounded(t.T), "saved"))
}
