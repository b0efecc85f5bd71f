//go:build soak

package test

import (
	"testing"

	"ramet/internal/app/bench/stock"
	"ramet/internal/image/builtin"
)

func init() { soaking = true }

type stockSubject struct {
	t *testing.T
	*stock.Sandbox
}

func (s *stockSubject) run(line string) string {
	output, err := s.Run(bounded(s.t), line)
	must(s.t, err)
	return output
}

func (s *stockSubject) copy() subject {
	children, err := s.Fork(bounded(s.t), 1)
	must(s.t, err)
	return &stockSubject{s.t, children[0]}
}

func (s *stockSubject) pause() {
	next := s.copy().(*stockSubject)
	s.remove()
	*s = *next
}

func (s *stockSubject) remove() { must(s.t, s.Delete()) }

// The same steps give the same bytes without our patches, so the model is gVisor's and not only ours.
func TestForkModelOnUnpatchedGVisor(t *testing.T) {
	host, first, err := stock.Start(bounded(t), "../.build/stock/runsc", builtin.Base.Cached(),
		"/bin/sh", "-c", `mkdir work; cd work; mkfifo /tmp/request /tmp/answer; exec python3 -c "$0"`, string(modelProgram))
	must(t, err)
	defer func() { must(t, host.Close()) }()
	s := &stockSubject{t, first}
	s.run("until [ -p /tmp/answer ]; do sleep 0.01; done")
	followModel(t, s)
}
