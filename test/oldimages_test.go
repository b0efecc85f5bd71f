//go:build soak

package test

import (
	"bytes"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	ramet "ramet/sdk/go"
)

// Release 0.1.0 dropped extended attributes, so its image has other bytes than the one that a pull makes today.
func TestAnImageWithAttributesAcrossAnUpgrade(t *testing.T) {
	onlyOnGVisor(t, "recorded release")
	archive := t.TempDir() + "/image.tar"
	must(t, tarball.WriteToFile(archive, name.MustParseReference("xattrs"), imageWithXattrs(t)))
	image := "docker-archive:" + archive
	eachRelease(t, func(t *testing.T, dir string) {
		released := releasedServer(t, dir)
		var export []byte
		exported := t.Run("the release exports", func(t *testing.T) {
			s := newTestServer(t)
			s.startBinary(released)
			b := s.box(ramet.CreateOptions{Image: image})
			b.run("echo written >/note")
			export = s.exportWith(b.snapshot("").ID, ramet.ExportOptions{})
		})
		if !exported {
			return
		}
		s := startServer(t)
		equal(t, s.box(ramet.CreateOptions{Image: image}).readAsApp(), "shared closed ")
		imported, err := s.ImportSnapshot(bounded(t), "", bytes.NewReader(export))
		must(t, err)
		b := s.box(ramet.CreateOptions{Snapshot: imported.ID, FilesOnly: true})
		equal(t, b.run("cat /note /srv/shared"), "written\nshared ")
		equal(t, b.readAsApp(), "")

		// A pull still takes the layer that has the attributes.
		must(t, errorOf(s.Pull(bounded(t), image, ramet.PullOptions{})))
		equal(t, s.box(ramet.CreateOptions{Image: image}).readAsApp(), "shared closed ")
	})
}
