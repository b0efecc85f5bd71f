//go:build soak

package test

import (
	"bytes"
	"testing"

	ramet "ramet/sdk/go"
)

// The release's server has left no list of the files that it gave to its machines.
func TestSavesAndExportsAcrossAnUpgrade(t *testing.T) {
	onlyOnGVisor(t, "recorded release")
	eachRelease(t, func(t *testing.T, dir string) {
		s := newTestServer(t)
		s.startBinary(releasedServer(t, dir))
		s.volume("work", 16)
		b := s.box(ramet.CreateOptions{Env: map[string]string{"TOKEN": "a-variable"}, Mounts: []ramet.Mount{{Volume: "work", Path: "/w"}}})
		add := b.remember()
		add(b, "a")
		b.run("echo live-data >live; echo deleted-data >deleted-name")
		resumed := b.fork(1)[0]
		resumed.pause()
		resumed.run("true")
		b.run("rm deleted-name")
		for _, word := range []string{"b", "c"} {
			s.kill()
			s.startProcess()
			equal(t, []string{add(b.fork(1)[0], word), add(resumed.fork(1)[0], word)}, []string{"a" + word, "a" + word})
		}

		taken := b.snapshot("").ID
		plain := s.exportWith(taken, ramet.ExportOptions{})
		equal(t, marksIn(plain, "live-data deleted-data deleted-name a-variable"), []string{"live-data"})
		must(t, errorOf(s.ImportSnapshot(bounded(t), "plain", bytes.NewReader(plain))))
		equal(t, s.box(ramet.CreateOptions{Snapshot: "plain"}).run("cat live; echo $TOKEN."), "live-data\n.")
		must(t, errorOf(s.ImportSnapshot(bounded(t), "whole", bytes.NewReader(s.export(taken)))))
		equal(t, add(s.box(ramet.CreateOptions{Snapshot: "whole"}), "d"), "ad")

		h := b.startHolder()
		h.expect(`temporary("temporary") or mark("a")`, "None")
		s.kill()
		s.startProcess()
		h.expect(`mark("b") or state()`, "bab")
	})
}
