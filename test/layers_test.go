package test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"ramet/internal/backend/protocol"
	"ramet/internal/storage/diskmeta"
	ramet "ramet/sdk/go"
)

// storedSnapshot is what a snapshot's directory shows of its cost.
type storedSnapshot struct {
	dir                  string
	stateBytes           int64
	spans                []diskmeta.Span
	diskBytes, memoryEnd int64
	diskLayers           []os.FileInfo
}

func (b *box) inspectSnapshot() (s storedSnapshot) {
	t := b.t
	taken, err := b.sandbox.Snapshot(bounded(t), ramet.SnapshotOptions{})
	must(t, err)
	s.dir = b.server.dataDir + "/snapshots/" + taken.ID
	var description struct {
		Content struct {
			Machine struct{ Layers []protocol.Layer }
		}
	}
	must(t, json.Unmarshal([]byte(textOf(t, s.dir+"/snapshot.json")), &description))
	for i, layer := range description.Content.Machine.Layers {
		info, err := os.Stat(fmt.Sprint(s.dir, "/layer-", i))
		must(t, err)
		if layer.Disk {
			s.diskLayers = append(s.diskLayers, info)
			s.diskBytes += allocatedBytes(info)
		} else {
			s.memoryEnd = max(s.memoryEnd, info.Size())
		}
	}
	manifest, err := diskmeta.ReadManifest(strings.NewReader(textOf(t, s.dir+"/manifest")), len(s.diskLayers))
	must(t, err)
	s.spans, s.stateBytes = manifest.Spans, int64(len(textOf(t, s.dir+"/state")))
	return s
}

func allocatedBytes(info os.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// diskBytesAddedTo leaves out the layers that an earlier snapshot has too.
func (s storedSnapshot) diskBytesAddedTo(earlier storedSnapshot) (added int64) {
	for _, layer := range s.diskLayers {
		if !slices.ContainsFunc(earlier.diskLayers, func(old os.FileInfo) bool { return os.SameFile(old, layer) }) {
			added += allocatedBytes(layer)
		}
	}
	return added
}

func atMost(t *testing.T, what string, got, most int64) {
	t.Helper()
	if got > most {
		t.Errorf("%s: %d, and at most %d is right", what, got, most)
	}
}

func TestASaveHoldsOnlyWhatHasChanged(t *testing.T) {
	onlyOnGVisor(t, "tree of metadata")
	b := startServer(t).box(usual)
	b.run("python3 -c pass; mkdir many")
	empty := b.inspectSnapshot()
	// A program stays in the directory, which it has listed. Every other file goes, so that the pages in use are scattered.
	b.awaitOutput(b.start(ramet.Command{Line: `cd many; python3 -c '
import os
for i in range(9000):
    with open(str(i), "w") as f: f.write("data")
for name in os.listdir()[::2]: os.remove(name)
os.listdir()'; echo done; exec sleep 1000`}), "done")
	full := b.inspectSnapshot()
	atMost(t, "the state with many files", full.stateBytes, empty.stateBytes*3/2)
	b.run("cat many/* >/dev/null; ls -lR /usr/share >/dev/null")
	read := b.inspectSnapshot()
	atMost(t, "the state after reading the image", read.stateBytes, empty.stateBytes*3/2)
	atMost(t, "the disk's new bytes after reading all", read.diskBytesAddedTo(full), 0)
	b.run("echo changed >many/new")
	atMost(t, "the disk's new bytes after adding a file", b.inspectSnapshot().diskBytesAddedTo(read), 64<<10)
	b.run("rm -r many")
	atMost(t, "the disk's bytes once all is removed", b.inspectSnapshot().diskBytes, 256<<10)
}

func TestALongLifeUsesItsAddressesAgain(t *testing.T) {
	onlyOnGVisor(t, "spans")
	const saves, churn = 48, 6 << 20
	b := startServer(t).box(ramet.CreateOptions{History: &ramet.History{MaxSteps: 2}})
	for i := range saves { // Each leaves a page behind a large file that the next removes.
		b.run(fmt.Sprintf("rm -f large; head -c %d /dev/zero >large; echo %d >kept-%[2]d", churn, i))
	}
	s := b.inspectSnapshot()
	atMost(t, "the disk's last address", int64(s.spans[len(s.spans)-1].End), saves*churn/2)
	atMost(t, "the disk's layers", int64(len(s.diskLayers)), 12)
	atMost(t, "the memory's last address, above the 64 GiB for pinned pages", s.memoryEnd, 68<<30)
	equal(t, b.fork(1)[0].run("cat kept-* | sort -n | uniq | wc -l"), itoa(saves))
}

func TestAttributesAndLinksCannotFillTheHostsDisk(t *testing.T) {
	onlyOnGVisor(t, "metadata outside its disk's size")
	b := startServer(t).box(ramet.CreateOptions{DiskMiB: 16})
	const fill = `python3 -c '
import os
try:
    for i in range(100000): %s
except OSError as e: print(e.strerror)'`
	equal(t, b.run("touch one; "+fmt.Sprintf(fill, `os.setxattr("one", f"user.{i}", b"x" * 60000)`)), "No space left on device")
	equal(t, b.run("mkdir links; "+fmt.Sprintf(fill, `os.link("one", f"links/{i:0250}")`)), "No space left on device")
	atMost(t, "the disk's bytes", b.inspectSnapshot().diskBytes, 16<<20)
	b.run("rm -r links; mkdir many")
	equal(t, b.run(fmt.Sprintf(fill, `os.mknod(f"many/{i}"); os.setxattr(f"many/{i}", "user.a", b"x" * 60000)`)), "No space left on device")
	atMost(t, "the disk's bytes with many attributes", b.inspectSnapshot().diskBytes, 40<<20)
	b.run("rm -r many; touch two")
}
