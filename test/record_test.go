//go:build release

package test

import (
	"os"
	"strings"
	"testing"

	"ramet/internal/app/version"
	ramet "ramet/sdk/go"
)

// TestRecordRelease writes what the tests in releases_test.go hold later builds to.
func TestRecordRelease(t *testing.T) {
	s, ctx, dir, context := newTestServer(t), bounded(t), testdata+"/releases/"+version.Number, t.TempDir()
	must(t, os.Mkdir(dir, 0o755)) // A record is never replaced.
	s.env = []string{"RAMET_SECRETS_KEY=" + releaseSecret}
	s.startProcess()
	key, err := s.CreateKey(ctx, ramet.KeyOptions{Project: "team"})
	must(t, err)
	s.Client = s.clientWith(key.Secret)
	s.script(context, "gcc -Os -static -nostdlib -fno-stack-protector -s -o remember "+testdata+`/releases/remember.c &&
		printf 'FROM scratch\nCOPY remember /\n' >Dockerfile && RAMET_API_KEY=`+key.Secret+" ramet template build tiny .")
	must(t, errorOf(s.CreateVolume(ctx, "shared", 16)))
	must(t, errorOf(s.VolumeFiles("shared").Write(ctx, "note", []byte("in a volume"))))
	must(t, errorOf(s.SetSecret(ctx, "TOKEN", secretValue, ramet.Binding{Hosts: []string{"ok.test"}})))
	b := s.box(ramet.CreateOptions{
		Template: "tiny", Name: "paused", Persistent: true, CPUs: 1, Labels: map[string]string{"made": "then"},
		Mounts: []ramet.Mount{{Volume: "shared", Path: "/shared"}}, Network: ramet.Network{Secrets: []string{"TOKEN"}},
	})
	process := b.start(ramet.Command{Argv: []string{"/remember"}, StdinOpen: true})
	must(t, b.process(process).Write(ctx, []byte("a")))
	b.awaitOutput(process, "a")
	must(t, errorOf(b.sandbox.Snapshot(ctx, ramet.SnapshotOptions{Name: "earlier", FilesOnly: true})))
	must(t, errorOf(b.sandbox.SaveArtifact(ctx, "/log", ramet.ArtifactOptions{})))
	must(t, b.process(process).Write(ctx, []byte("b")))
	b.awaitOutput(process, "aab")
	b.pause()
	s.stopNow()
	// The runtime and the built-in template are left out for their size.
	s.script(s.dataDir, "tar czSf "+dir+"/data.tar.gz --numeric-owner --exclude runtimes --exclude $(basename $(ramet prepare base)) * && ramet openapi >"+dir+"/openapi.json && ls runtimes >"+dir+"/runtime.txt")
	must(t, os.WriteFile(dir+"/key.txt", []byte(key.Secret+"\n"), 0o644))
	must(t, os.WriteFile(dir+"/commands.txt", []byte(strings.Join(commandsAndFlags(t), "\n")+"\n"), 0o644))
	s.startProcess()
}
