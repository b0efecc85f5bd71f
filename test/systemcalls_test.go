package test

import (
	"path/filepath"
	"testing"

	ramet "ramet/sdk/go"
)

// addSystemCallTests copies the Python files that test system calls to the user's home.
func (b *box) addSystemCallTests() {
	b.t.Helper()
	paths, err := filepath.Glob(testdata + "/systemcalls/*.py")
	must(b.t, err)
	for _, path := range paths {
		must(b.t, errorOf(b.files().Write(bounded(b.t), "/home/user/"+filepath.Base(path), []byte(textOf(b.t, path)))))
	}
}

// These are the calls in which gVisor without our patches differs from Linux.
func TestSystemCalls(t *testing.T) {
	onlyOnGVisor(t, "kernel of ours")
	s := startServer(t)
	must(t, errorOf(s.CreateVolume(bounded(t), "volume", 16)))
	b := s.box(mounting(ramet.Mount{Volume: "volume", Path: "/mnt/volume"}))
	b.addSystemCallTests()
	result := b.exec(ramet.Command{User: "root", Line: "cd /home/user && python3 -m unittest --verbose files ipc processes sockets"})
	if result.Outcome != ramet.Exited || result.ExitCode != 0 {
		t.Fatalf("%+v\n%s", result.Exit, result.Stderr)
	}
}

func TestSaveKeepsIPC(t *testing.T) {
	onlyOnGVisor(t, hiddenSave)
	parent := startServer(t).box(usual)
	parent.addSystemCallTests()
	id := parent.start(ramet.Command{Line: "python3 ipc_saved.py", StdinOpen: true})
	parent.awaitOutput(id, "ready")
	child := parent.fork(1)[0]
	for _, b := range []*box{parent, child} {
		must(t, b.process(id).Write(bounded(t), []byte("\n")))
		result := b.finish(id)
		equal(t, result.Stdout+result.Stderr, "ready\n1 (b'kept', 2) 7\n")
	}
}
