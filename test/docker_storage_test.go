//go:build docker

package test

import (
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

func (b *box) diskMiB() int64 {
	b.t.Helper()
	metrics, err := b.sandbox.Metrics(bounded(b.t))
	must(b.t, err)
	return metrics.DiskBytes >> 20
}

func TestDockerStorageCountsInTheQuota(t *testing.T) {
	b := startDockerServer(t).dockerBox(ramet.CreateOptions{DiskMiB: 128})
	b.run("docker run -d --name box -v data:/data " + busyboxImage + " sleep 10000")
	daemon := b.run("pgrep -x dockerd")
	before := b.diskMiB()

	for _, path := range []string{"/large", "/data/large"} {
		// With the disk full, Docker may be unable to start a process. So the shell that fills the disk also frees it.
		filler := b.start(ramet.Command{
			Line:      "docker exec -i box sh -c 'dd if=/dev/zero of=" + path + " bs=1M count=200 2>&1; read line; rm " + path + "'",
			StdinOpen: true,
		})
		b.awaitOutput(filler, "No space left on device")
		equal(t, b.diskMiB() >= 127, true)
		contains(t, b.exec(ramet.Command{Line: "head -c 2M /dev/zero >outside"}).Stderr, "No space left on device")
		equal(t, b.run("docker ps --format '{{.Names}}'"), "box")

		must(t, b.process(filler).CloseStdin(bounded(t)))
		equal(t, b.finish(filler).ExitCode, 0)
		b.run("rm -f outside")
		atMost(t, "MiB in use after the file is removed", b.diskMiB(), before+2)
	}

	b.run("docker exec box dd if=/dev/zero of=/large bs=1M count=64")
	b.run("docker rm --force box")
	atMost(t, "MiB in use after the container is removed", b.diskMiB(), before+2)
	equal(t, b.run("docker run --rm "+busyboxImage+" echo works; pgrep -x dockerd"), "works\n"+daemon)
}

func TestDockerStorageIsSharedByForks(t *testing.T) {
	onlyOnGVisor(t, "tree of metadata")
	parent := startDockerServer(t).dockerBox(ramet.CreateOptions{})
	parent.run("docker run -d --name box -v data:/data " + busyboxImage + " sleep 10000")
	parent.run("docker exec box sh -c 'head -c 67108864 /dev/urandom | tee /large >/data/large'")
	sums := parent.run("docker exec box md5sum /large /data/large")
	first := parent.inspectSnapshot()
	equal(t, first.diskBytes >= 128<<20, true)

	child := parent.fork(1)[0]
	equal(t, child.run("docker exec box md5sum /large /data/large"), sums)
	child.run("docker exec box sh -c 'echo child | tee -a /large /data/large'")
	atMost(t, "bytes that a fork's snapshot adds to the disk's layers", child.inspectSnapshot().diskBytesAddedTo(first), 8<<20)
	equal(t, parent.run("docker exec box md5sum /large /data/large"), sums)
}

func TestDockerStorageStaysOutOfDiffs(t *testing.T) {
	b := startDockerServer(t).dockerBox(ramet.CreateOptions{})
	before := ramet.Ref{Snapshot: b.snapshot("").ID}
	b.run("mkdir work; docker run -d -v data:/data -v ./work:/work " + busyboxImage + " sh -c 'touch /own /data/file /work/file; exec sleep 10000'")
	b.await("test -e work/file")
	equal(t, strings.Join(b.diff(before), ", "), "a work, a work/file")
}

func TestDockerStorageOutlivesItsMemory(t *testing.T) {
	b := startDockerServer(t).dockerBox(ramet.CreateOptions{})
	b.run("docker run -d --name box -v data:/data " + busyboxImage + " sleep 10000")
	b.run("docker exec box sh -c 'echo kept | tee /own /data/file; rm /bin/wget'")
	must(t, errorOf(b.sandbox.Pause(bounded(t), ramet.PauseOptions{FilesOnly: true})))

	b.run("docker start box")
	equal(t, b.run("docker exec box sh -c 'test ! -e /bin/wget && cat /own /data/file'"), "kept\nkept")
}
