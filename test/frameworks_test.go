//go:build frameworks

package test

import (
	"compress/gzip"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

func TestFrameworks(t *testing.T) {
	w := newInternet(t)
	s := startServer(t, w.options, func(o *server.Options) { o.Limits.MemoryMiB = 8192 })
	// The image is a Debian that has never heard of user.
	b := s.box(usual)
	equal(t, b.exec(ramet.Command{User: "root", Line: `sed -i /^user:/d /etc/passwd /etc/group /etc/shadow; rm -r /home/user /etc/sudoers.d/user
		tar -cf /tmp/root.tar --one-file-system --exclude=./tmp/* --exclude=./usr/share/nodejs --exclude='libnode*' --exclude=bash-static -C / .`}).ExitCode, 0)
	packed, err := b.sandbox.Files().As("root").Read(bounded(t), "/tmp/root.tar")
	must(t, err)
	image := w.serveRegistry().push("debian", imageOf(t, v1.Config{}, layerOf(t, packed, tarball.WithCompressionLevel(gzip.BestSpeed))))
	s.drive([]string{"IMAGE=" + image},
		"bash $DATA/frameworks/harbor.sh", "$TOOLS/frameworks/inspect/bin/python $DATA/frameworks/with_inspect.py", "$TOOLS/frameworks/agents/bin/python $DATA/frameworks/with_agents.py")
}
