package test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/app/server"
	hostinfo "ramet/internal/sys/host"
	ramet "ramet/sdk/go"
)

// mountSmallDisk returns an ext4 of the test's own. A tmpfs would count as the sandboxes' memory.
func mountSmallDisk(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/var/tmp", "ramet-small-disk-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	const script = `truncate -s 3G image && mkfs.ext4 -q -m0 -E lazy_itable_init=1,lazy_journal_init=1 image && mkdir disk && mount -o loop,noinit_itable image disk`
	command := exec.Command("sh", "-c", script)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	disk := filepath.Join(dir, "disk")
	t.Cleanup(func() { must(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	return disk
}

func mibLeftOn(disk string) int { return int(hostinfo.Meter{DataDir: disk}.DiskLeft() >> 20) }

// leaveOnly fills a disk from outside.
func leaveOnly(t *testing.T, disk string, mibLeft int) {
	t.Helper()
	filler, err := os.CreateTemp(disk, "filler")
	must(t, err)
	defer filler.Close()
	must(t, unix.Fallocate(int(filler.Fd()), 0, 0, int64(mibLeftOn(disk)-mibLeft)<<20))
}

// tenantBox is in another project than box.
func (s *testServer) tenantBox(options ramet.CreateOptions) *box {
	s.t.Helper()
	sandbox, err := s.tenant().Create(bounded(s.t), options)
	must(s.t, err)
	b := &box{t: s.t, server: s, sandbox: sandbox}
	s.t.Cleanup(b.remove)
	return b
}

// occupy returns once a program holds some memory. It ends when its input does.
func (b *box) occupy(mib int) (process string) {
	b.t.Helper()
	process = b.start(occupying(mib))
	b.awaitOutput(process, "up")
	return process
}

func occupying(mib int) ramet.Command {
	return ramet.Command{Line: `python3 -c 'b = [b"x" * 2**20 for _ in range(` + itoa(mib) + `)]; print("up", flush=True); input()'`, StdinOpen: true}
}

func TestDiskIsShared(t *testing.T) {
	onlyOnGVisor(t, "writes that fail when the project has no room")
	disk := mountSmallDisk(t)
	s := startServer(t, func(o *server.Options) {
		o.DataDir = filepath.Join(disk, "data")
		o.Limits.MemoryMiB = 300
		o.Limits.MaxDiskMiB = 1000
	})
	refused(t, errorOf(s.Create(bounded(t), ramet.CreateOptions{DiskMiB: 1001})), ramet.InvalidArgument, "disk_mib")
	volume := s.volume("kept", 0)
	hog := s.box(mounting(ramet.Mount{Volume: "kept", Path: "/kept"}))
	const size, floor = 630, 630 / 9
	leaveOnly(t, disk, size)
	const noSpace, share = "No space left on device", "the project's share"

	// Each kind of stored data must count, or the project would later go below its floor.
	must(t, errorOf(s.Build(bounded(t), "large", ramet.BuildOptions{Dockerfile: "FROM template:base\nRUN yes | head -c 60M >/tmp/large"})))
	hog.run("head -c 60M /dev/zero >/kept/large")
	must(t, errorOf(hog.sandbox.SaveArtifact(bounded(t), "/kept/large", ramet.ArtifactOptions{})))
	var snapshots []ramet.Snapshot
	for {
		hog.run("rm -f data; fallocate -l 50M data")
		taken, err := hog.sandbox.Snapshot(bounded(t), ramet.SnapshotOptions{FilesOnly: true})
		if err != nil {
			refused(t, err, ramet.NoSpace, share)
			break
		}
		snapshots = append(snapshots, taken)
	}
	equal(t, len(snapshots) >= 4, true)
	refused(t, errorOf(hog.sandbox.SaveArtifact(bounded(t), "data", ramet.ArtifactOptions{})), ramet.NoSpace, share)
	refused(t, errorOf(volume.Write(bounded(t), "/more", make([]byte, 1<<20))), ramet.NoSpace, "full")
	refused(t, errorOf(s.Build(bounded(t), "more", ramet.BuildOptions{Dockerfile: "FROM template:base\nRUN echo more >/tmp/more"})), ramet.NoSpace, share)

	other := s.tenantBox(ramet.CreateOptions{Persistent: true})
	other.run("fallocate -l 100M data && rm data")
	eventually(t, "the host has the space back", func() bool { return mibLeftOn(disk) > floor+70 })

	// A running sandbox has the rest of its project's room, and no way to more.
	contains(t, hog.fails("fallocate -l 200M more"), noSpace)
	contains(t, hog.fails("cat /dev/zero >more"), noSpace)
	contains(t, hog.fails("dd if=/dev/zero of=/kept/large bs=1M count=1 oflag=append conv=notrunc"), noSpace)
	contains(t, hog.fails("mkdir names && cd names && seq 2000 | xargs touch 2>&1 | head -1 >&2; false"), noSpace)
	refused(t, errorOf(hog.files().Write(bounded(t), "file", make([]byte, 1<<20))), ramet.NoSpace, share)
	contains(t, s.box(usual).fails("head -c 5M /dev/zero >data"), noSpace)
	if left := mibLeftOn(disk); left < floor-5 || left > floor+5 {
		t.Fatalf("the project has left %d of %d MiB", left, size)
	}
	other.run("head -c 40M /dev/zero >data")
	contains(t, other.fails("cat /dev/zero >more"), noSpace)
	equal(t, other.run("rm more; wc -c <data"), itoa(40<<20))

	// With no room for its memory, a shortage of that costs a sandbox its programs, and no file.
	hog.start(occupying(320))
	eventually(t, "it is paused", func() bool { return hog.describe().State == ramet.Paused })
	refused(t, errorOf(hog.sandbox.Run(bounded(t), "true")), ramet.StateLost, "its files are kept")
	hog.resume()
	equal(t, hog.run("wc -c <data"), itoa(50<<20))

	for _, taken := range snapshots {
		must(t, s.DeleteSnapshot(bounded(t), taken.ID))
	}
	hog.run("fallocate -l 50M again")
	must(t, s.DeleteTemplate(bounded(t), "large"))

	// A disk that is filled from outside ends no sandbox either.
	leaveOnly(t, disk, -20)
	contains(t, hog.fails("head -c 5M /dev/zero >last"), noSpace)
	equal(t, hog.run("wc -c <again; rm again more"), itoa(50<<20))
	other.await("head -c 5M /dev/zero >last")
}

func TestMemoryIsTakenBackForAnotherProject(t *testing.T) {
	onlyOnGVisor(t, "sandboxes this small")
	s := startServer(t, func(o *server.Options) { o.Limits.MemoryMiB, o.PoolSize = 300, 0 })
	large, small := s.box(usual), s.box(usual)
	large.run("echo kept >file")
	large.occupy(140)
	for s.metric("ramet_memory_left_bytes") > 50<<20 {
		small.occupy(20)
	}
	equal(t, s.tenantBox(usual).run("echo in"), "in")
	eventually(t, "the largest is paused", func() bool { return large.describe().State == ramet.Paused })
	equal(t, small.describe().State, ramet.Running)
	paused := large.describe()
	contains(t, paused.Notice, "more than its share")
	equal(t, time.Until(paused.DeletesAt).Round(time.Hour), time.Hour) // when its time to live ends
	equal(t, large.run("cat file; pgrep -c python3"), "kept\n1")
}

func (s *testServer) metric(name string) int {
	s.t.Helper()
	_, text := get(s.t, s.url+"/metrics", "Authorization", "Bearer "+adminKey)
	found := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(text)
	if found == nil {
		s.t.Fatalf("there is no %s in %.300s", name, text)
	}
	value, err := strconv.ParseFloat(found[1], 64)
	must(s.t, err)
	return int(value)
}

func TestGatheredOutputStaysOutOfTheServersMemory(t *testing.T) {
	s := startServerProcess(t)
	boxes := []*box{s.box(usual), s.box(usual), s.box(usual), s.box(usual)}
	status := fmt.Sprintf("/proc/%d/status", s.process.Process.Pid)
	before := hostinfo.KibibytesIn(status, "VmHWM")
	var answers sync.WaitGroup
	for _, b := range boxes {
		answers.Go(func() {
			// None ends before all have printed, so the server has all at once.
			const line = "yes é123456789012345 | head -c 13500000 | tee /dev/stderr; touch printed; until [ -e end ]; do sleep 0.1; done"
			answer := s.httpJSON(200, "POST", "/sandboxes/"+b.sandbox.ID+"/exec", `{"command":"`+line+`"}`)
			want := strings.Repeat("é123456789012345\n", 750000)
			equal(t, []any{answer["truncated"], answer["stdout"] == want, answer["stderr"] == want}, []any{false, true, true})
		})
	}
	for _, b := range boxes {
		b.await("test -e printed")
	}
	for _, b := range boxes {
		b.run("touch end")
	}
	answers.Wait()
	if grown := (hostinfo.KibibytesIn(status, "VmHWM") - before) >> 20; grown > 60 {
		t.Fatalf("103 MiB of output made the server grow by %d MiB", grown)
	}
}

func TestBuffersAreShared(t *testing.T) {
	const size = 8 << 20
	s := startServer(t, func(o *server.Options) { o.BufferMiB = size >> 20 })
	hog, other := s.box(usual), s.tenantBox(usual)
	hog.run("truncate -s 1G large")
	left := func() int { return s.metric("ramet_buffers_left_bytes") }
	var unread []io.Closer
	download := func() {
		file, err := hog.files().Open(bounded(t), "large", 0)
		if err != nil {
			contains(t, err.Error(), "--buffer-mib")
			return
		}
		unread = append(unread, file)
	}
	for range 24 {
		download()
	}
	// A download that meets the limit ends, and gives back all that it held. Several can do so at once, and leave room for another.
	eventually(t, "the unread downloads fill the project's share", func() bool {
		if left() >= 2<<20 {
			download()
		}
		time.Sleep(200 * time.Millisecond)
		return left() < 2<<20
	})
	equal(t, left() >= size/9, true)

	// A body of unknown length cannot wait for room, so each protocol refuses it at once.
	text := strings.Repeat("x", 2<<20)
	for path, body := range map[string]string{
		"/api/v1/sandboxes/" + hog.sandbox.ID + "/exec": `{"command":"true","stdin":"` + text + `"}`,
		"/v1/sandboxes/" + hog.sandbox.ID + "/exec":     `{"code":"#` + text + `"}`,
		"/sandboxes": `{"templateID":"` + text + `"}`,
		"/mcp":       `{"jsonrpc":"2.0","id":1,"method":"` + text + `"}`,
	} {
		request, err := http.NewRequestWithContext(bounded(t), "POST", s.url+path, io.MultiReader(strings.NewReader(body)))
		must(t, err)
		request.Close = true
		request.Header = http.Header{"Authorization": {"Bearer " + adminKey}, "X-Api-Key": {adminKey}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		answer, _ := io.ReadAll(response.Body)
		must(t, response.Body.Close())
		if response.StatusCode != http.StatusTooManyRequests || !strings.Contains(string(answer), "--buffer-mib") {
			t.Errorf("%s: %s %.300s", path, response.Status, answer)
		}
	}
	equal(t, hog.run("echo small"), "small")
	equal(t, len(other.run("yes | head -c 3M")), 3<<20-1)

	for _, file := range unread {
		must(t, file.Close())
	}
	eventually(t, "all buffers are free again", func() bool { return left() == size })
}

func TestACompressedMessageCountsAtItsFullSize(t *testing.T) {
	const size, input = 256 << 20, 8 << 20
	s := startServer(t, func(o *server.Options) { o.BufferMiB = size >> 20 })
	b := s.box(usual)
	process := b.start(ramet.Command{Line: "until [ -e go ]; do sleep 0.1; done; cat >/dev/null", StdinOpen: true})
	pid := s.httpJSON(200, "GET", "/sandboxes/"+b.sandbox.ID+"/processes/"+process, "")["pid"]

	var body bytes.Buffer
	compressor := gzip.NewWriter(&body)
	must(t, errorOf(fmt.Fprintf(compressor, `{"process":{"pid":%v},"input":{"stdin":"%s"}}`, pid, strings.Repeat("A", input))))
	must(t, compressor.Close())
	o := &obtained{t: t, ctx: bounded(t), client: s.Client, web: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	answer := make(chan string, 1)
	go func() {
		answer <- o.ask("POST", "/process.Process/SendInput", body.String(),
			"E2b-Sandbox-Id", b.sandbox.ID, "X-Access-Token", b.sandbox.AccessToken, "Content-Type", "application/json", "Content-Encoding", "gzip")
	}()

	held := func() int { return size - s.metric("ramet_buffers_left_bytes") }
	eventually(t, "the input that waits is counted", func() bool { return held() > input*9/10 && held() < input*11/10 })
	b.run("touch go")
	equal(t, <-answer, "200 {}")
	eventually(t, "all buffers are free again", func() bool { return held() == 0 })
}
