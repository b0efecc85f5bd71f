//go:build soak

package test

import (
	"encoding/pem"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	ramet "ramet/sdk/go"
)

// serveTLS moves the bucket to a URL with TLS, and returns a directory with the certificate that any user can read.
func (b *faultyBucket) serveTLS(t *testing.T) (certificates string) {
	server := httptest.NewTLSServer(b)
	t.Cleanup(server.Close)
	b.url = server.URL
	certificates = t.TempDir()
	must(t, os.WriteFile(certificates+"/bucket.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))
	must(t, exec.Command("chmod", "-R", "a+rX", filepath.Dir(certificates)).Run())
	return certificates
}

// Without cgroups, nothing but the next server or its own judgement ends a fetcher.
func TestLazyImagesWithoutRoot(t *testing.T) {
	onlyOnGVisor(t, "way to run without root")
	const uid = 54324
	program := installForAll(t)
	lazy := newLazyImage(t)
	source := strings.TrimPrefix(lazy.image, "oci:")
	must(t, exec.Command("chmod", "-R", "a+rX", filepath.Dir(source)).Run())
	s := newTestServer(t)
	must(t, os.Chown(s.dataDir, uid, uid))
	s.env = []string{"HOME=/nonexistent", "XDG_CACHE_HOME=", "SSL_CERT_DIR=" + lazy.bucket.serveTLS(t)}
	s.user = &syscall.Credential{Uid: uid, Gid: uid}
	start := func() { s.startBinary(program, append(lazy.bucket.flags(), "--no-limits")...) }
	fetchers := func() []string {
		return slices.DeleteFunc(processesOfUser(uid), func(dir string) bool {
			command, _ := os.ReadFile(dir + "/cmdline")
			return !strings.Contains(string(command), "internal-fetcher")
		})
	}
	start()
	must(t, errorOf(s.Pull(bounded(t), lazy.image, ramet.PullOptions{})))
	s.stopNow()
	s.loseImages()
	start()
	b := s.box(ramet.CreateOptions{Image: lazy.image})
	equal(t, b.run(sumOfLarge(0)), lazy.sums[0])

	s.stopNow()
	first := fetchers()
	equal(t, len(first), 1)
	equal(t, s.script(first[0], "ls root; grep -h CapPrm task/*/status | sort -u"), "etc\nimages\nCapPrm:\t0000000000000000")
	start()
	second := fetchers()
	if len(second) != 1 || second[0] == first[0] {
		t.Errorf("the fetcher %v was followed by %v", first, second)
	}
	equal(t, b.run(sumOfLarge(1)), lazy.sums[1])
	s.shutDown()
	eventually(t, "its processes have ended", func() bool { return processesOfUser(uid) == nil })
}

func TestLazyImagesInAFleet(t *testing.T) {
	lazy := newLazyImage(t)
	fleet := newCluster(t)
	a := fleet.addNode("a")
	b := fleet.addNode("b")
	a.start()
	fleet.awaitStates("ready")
	moving := a.box(ramet.CreateOptions{Image: lazy.image})
	equal(t, moving.run(sumOfLarge(0)), lazy.sums[0])
	moving.pause()
	moving.archive()
	b.start()
	fleet.awaitStates("ready", "ready")
	a.stopNow()

	moved := moving.through(b)
	equal(t, moved.run("cat /small"), "old")
	eventually(t, "what the first node has read is prefetched", func() bool { return b.imageDataBytes() > lazyFileBytes })
	equal(t, moved.run(sumOfLarge(1)), lazy.sums[1])
	atMost(t, "the data on the second node", b.imageDataBytes(), 4*lazyFileBytes)
}
