package test

import (
	"testing"

	ramet "ramet/sdk/go"
)

// The cases are in testdata/aslinux. Some of them begin in the parent, and end in a fork.
func TestTerminalsAndSocketsAreAsInLinux(t *testing.T) {
	onlyOnGVisor(t, hiddenSave)
	s := startServer(t)
	parent := s.box(usual)
	s.script(testdata, "tar c aslinux | ramet exec "+parent.sandbox.ID+" tar x")
	id := parent.start(ramet.Command{Line: "exec python3 aslinux/main.py 2>&1", StdinOpen: true})
	parent.awaitOutput(id, "waiting")
	child := parent.fork(1)[0]
	must(t, child.process(id).Write(bounded(t), []byte("\n")))
	equal(t, child.finish(id).Stdout, "waiting\ndone\n")
}
