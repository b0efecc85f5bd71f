package test

import (
	"os"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

// install puts a program of testdata/files in the user's home.
func (b *box) install(name string) {
	b.t.Helper()
	program, err := os.ReadFile("testdata/files/" + name)
	must(b.t, err)
	must(b.t, errorOf(b.files().Write(bounded(b.t), name, program)))
}

func TestSparseFiles(t *testing.T) {
	onlyOnGVisor(t, "holes on volumes")
	s := startServer(t)
	s.volume("v", 2048)
	options := mounting(ramet.Mount{Volume: "v", Path: "/v"})
	options.DiskMiB = 256
	parent := s.box(options)
	parent.install("sparse.py")
	parent.run("for dir in . /dev/shm; do python3 sparse.py $dir before reserve || exit; done; python3 sparse.py /v before after")

	// Each finds the data as it was at the fork, whatever the other has punched.
	child := parent.fork(1)[0]
	child.run("python3 sparse.py . after scan release && python3 sparse.py /dev/shm after release")
	parent.run("python3 sparse.py . after && python3 sparse.py /dev/shm after punch_under_faults")

	// An overlay, such as a container's, copies a file up with its holes.
	equal(t, parent.run(`set -e; cd /dev/shm; mkdir lower upper work merged; mv s lower
		sudo mount -t overlay overlay -o lowerdir=$PWD/lower,upperdir=$PWD/upper,workdir=$PWD/work merged
		echo more >>merged/s; du -m upper/s; stat -c %s merged/s`), "1\tupper/s\n419430415")

	must(t, errorOf(parent.files().Write(bounded(t), "uploaded", make([]byte, 5<<20))))
	equal(t, parent.run("stat -c '%s %b' uploaded"), "5242880 0")
}

// newEvents returns what watch.py has printed since the last call, once that has some text.
func (b *box) newEvents(last string) string {
	b.t.Helper()
	b.await("grep -q '" + last + "' events")
	return strings.ReplaceAll(b.run("uniq events; : >events"), "\n", "; ")
}

func TestVolumesHaveEventsPipesAndSockets(t *testing.T) {
	onlyOnGVisor(t, "events of other sandboxes")
	s := startServerProcess(t)
	ctx := bounded(t)
	files := s.volume("v", 8)
	shared := mounting(ramet.Mount{Volume: "v", Path: "/v"})
	watcher := s.box(shared)
	writer := s.box(shared)
	writer.run("cd /v; mkdir d unwatched; touch file")
	watcher.install("watch.py")
	watcher.start(ramet.Command{Line: "exec python3 watch.py /v/d /v/file >>events"})
	watcher.newEvents("watching")

	writer.run("cd /v; touch unwatched/a; echo 1 >d/a; chmod 600 d/a; mv d/a d/b; rm d/b; mkdir d/sub")
	equal(t, watcher.newEvents("sub"), "create /v/d/a; modify /v/d/a; close_write /v/d/a; attrib /v/d/a; "+
		"moved_from /v/d/a; moved_to /v/d/b; delete /v/d/b; create dir /v/d/sub")
	must(t, errorOf(files.Write(ctx, "d/up", []byte("x"))))
	equal(t, watcher.newEvents("close_write"), "create /v/d/up; modify /v/d/up; close_write /v/d/up")

	// A watch follows its file, and reports the sandbox's own change once.
	writer.run("mv /v/file /v/moved")
	equal(t, watcher.newEvents("move_self"), "move_self /v/file/")
	watcher.run("echo 1 >>/v/moved")
	writer.run("rm /v/moved")
	equal(t, watcher.newEvents("ignored"), "modify /v/file/; close_write /v/file/; attrib /v/file/; delete_self /v/file/; ignored /v/file/")

	// A queue that nobody reads has 16,384 events of 32 bytes, and one of 16 for the overflow.
	equal(t, writer.run(`mkdir /dev/shm/d; cd /dev/shm/d; python3 -c 'import ctypes, os
libc = ctypes.CDLL(None); events = libc.inotify_init(); libc.inotify_add_watch(events, b".", 2)
files = [os.open(name, os.O_CREAT | os.O_WRONLY) for name in "ab"]
for fd in files * 8200: os.write(fd, b"x")
data = os.read(events, 1 << 20); print(len(data), data[-16:-8].hex())'`), "524304 ffffffff00400000")

	// A pipe, a socket, a mount on a file and a bind mount in another namespace all outlast a fork.
	watcher.run("mkfifo /v/pipe go; echo cover >cover; touch /v/covered; sudo mount --bind cover /v/covered")
	listener := watcher.start(ramet.Command{Line: `exec python3 -c 'import socket
s = socket.socket(socket.AF_UNIX); s.bind("/v/socket"); s.listen(); print("listening", flush=True)
while True: s.accept()[0].send(open("/v/pipe", "rb").read())'`})
	bound := watcher.start(ramet.Command{Line: `exec sudo unshare -m sh -c 'mount --bind /v/d /mnt; umount -l /v; echo bound; cat go; cat /mnt/up'`})
	watcher.awaitOutput(bound, "bound")
	watcher.awaitOutput(listener, "listening")
	watcher.run("df /v") // Its call follows the closes, which have no reply.
	writer.run("mkdir /v/d/last")
	watcher.newEvents("last")
	child := watcher.fork(1)[0]
	const connect = `python3 -c 'import socket
s = socket.socket(socket.AF_UNIX); s.connect("/v/socket"); print("piped", file=open("/v/pipe", "w"), flush=True); print(s.recv(5).decode())'`
	equal(t, child.run("cat /v/covered; : >go; "+connect), "cover\npiped")
	equal(t, child.finish(bound).Stdout, "bound\nx")
	contains(t, writer.fails(connect), "Connection refused")
	refused(t, errorOf(files.Read(ctx, "pipe")), ramet.InvalidArgument, "pipe")

	// A sandbox learns of a loss of events only if there may have been one.
	writer.run("rmdir /v/d/last")
	equal(t, []string{watcher.newEvents("last"), child.newEvents("last")}, []string{"delete dir /v/d/last", "delete dir /v/d/last"})
	child.pause()
	writer.run("rmdir /v/d/sub")
	equal(t, []string{watcher.newEvents("sub"), child.newEvents("overflow")}, []string{"delete dir /v/d/sub", "overflow"})
	must(t, s.stop())
	s.startProcess()
	equal(t, watcher.newEvents("overflow"), "overflow")
	writer.run("rm /v/d/up")
	equal(t, watcher.newEvents("delete"), "delete /v/d/up")
}

func TestFUSE(t *testing.T) {
	onlyOnGVisor(t, "sentry")
	s := startServer(t)
	parent := s.box(ramet.CreateOptions{})
	parent.install("mirror.py")
	parent.install("inflight.py")
	parent.run("mkfifo go")
	program := parent.start(ramet.Command{Line: "exec python3 inflight.py", User: "root", Dir: "/home/user"})
	parent.awaitOutput(program, "in flight")

	// No daemon answers now, which holds up neither a save, a resize, the agent nor the end of a program.
	child := parent.fork(1)[0]
	child.pause()
	must(t, errorOf(parent.sandbox.Resize(bounded(t), ramet.Size{MemoryMiB: 2 * parent.sandbox.MemoryMiB})))
	stuck := parent.start(ramet.Command{Argv: []string{"/home/user/close/mnt/file"}})
	equal(t, parent.run("timeout 0.05 stat close/mnt; echo $?"), "124")
	s.script("/", "ramet kill "+parent.sandbox.ID+" "+stuck)
	parent.finish(stuck)

	for _, b := range []*box{parent, child} {
		b.run(": >go")
		result := b.finish(program)
		equal(t, result.Stdout+result.Stderr, "in flight\ndone\n")
	}
}
