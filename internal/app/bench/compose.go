package bench

import (
	_ "embed"
	"errors"
	"fmt"
	"os"

	ramet "ramet/sdk/go"
)

//go:embed stack/compose.yaml
var composeFile []byte

// webPort is where the stack's web app answers. For the path "/" it asks both databases what they call its connections.
const webPort = 8000

// measureCompose compares two ways to get a running stack: to start it with Compose, and to fork a sandbox that has it.
func measureCompose(r *run) {
	if r.options.StackImages == "" {
		r.notMeasured("compose", "pass --stack-images")
		return
	}
	sandbox, err := r.create(r.client, ramet.CreateOptions{Template: "docker", CPUs: 2, MemoryMiB: 2048, TTL: longTTL})
	if err != nil {
		r.notMeasured("compose", err)
		return
	}
	defer r.discard(sandbox)
	r.fail("compose", compareUpWithFork(r, sandbox))
}

func compareUpWithFork(r *run, sandbox *ramet.Sandbox) error {
	if err := loadStack(r, sandbox); err != nil {
		return err
	}
	up := r.series(milliseconds, "compose: up --wait")
	for range r.scaled(5) {
		if err := sampleUp(r, up, sandbox); err != nil {
			return err
		}
	}
	connections, err := fetch(r.ctx, sandbox, webPort, "/")
	if err != nil {
		return err
	}
	stack := runningStack{run: r, sandbox: sandbox, connections: connections}

	// The first fork also saves the images, which no later one does.
	stack.forkRepeatedly(r.series(milliseconds, "compose: the first fork, to its first answer"), 1)
	idle := r.series(milliseconds, "compose: fork 1, to its first answer")
	stack.forkRepeatedly(idle, r.scaled(10))
	r.judgeRatio(idle, up, atMost(0.1))
	if err := stack.measureMemory(); err != nil {
		return err
	}

	if _, err := r.output(sandbox, "curl", "-fsS", "-X", "PUT", fmt.Sprintf("localhost:%d/load/bench", webPort)); err != nil {
		return err
	}
	loaded := r.series(milliseconds, "compose: fork 1 under write load, to its first answer")
	stack.forkRepeatedly(loaded, r.scaled(10))
	r.judgeRatio(loaded, up, atMost(0.1))
	return nil
}

// loadStack gives the sandbox the Compose file and its images.
func loadStack(r *run, sandbox *ramet.Sandbox) error {
	archive, err := os.Open(r.options.StackImages)
	if err != nil {
		return err
	}
	defer archive.Close()
	if _, err := sandbox.Files().Upload(r.ctx, "images.tar", archive, 0o644); err != nil {
		return err
	}
	if _, err := sandbox.Files().Write(r.ctx, "compose.yaml", composeFile); err != nil {
		return err
	}
	_, err = r.output(sandbox, "bash", "-c", "docker load --input images.tar && rm images.tar")
	return err
}

// sampleUp times a start from nothing but the images, and leaves the stack running.
func sampleUp(r *run, series *Series, sandbox *ramet.Sandbox) error {
	if _, err := r.output(sandbox, "docker", "compose", "down", "--volumes"); err != nil {
		return err
	}
	r.sleep(r.options.Settle / 3)
	return series.time(func() error {
		_, err := r.output(sandbox, "docker", "compose", "up", "--wait")
		return err
	})
}

// runningStack is a sandbox whose stack is up.
type runningStack struct {
	*run
	sandbox *ramet.Sandbox
	// connections is the web app's answer, which a copy repeats only if it has not reconnected.
	connections string
}

// fork returns the copies even if one of them does not give its parent's answer.
func (s runningStack) fork(count int) ([]*ramet.Sandbox, error) {
	copies, err := s.sandbox.Fork(s.ctx, ramet.ForkOptions{Count: count})
	return copies, errors.Join(err, checkAll(copies, s.checkAnswer))
}

func (s runningStack) checkAnswer(sandbox *ramet.Sandbox) error {
	answer, err := fetch(s.ctx, sandbox, webPort, "/")
	if err != nil {
		return err
	}
	if answer != s.connections {
		return fmt.Errorf("a copy has the connections %s, and its parent has %s", answer, s.connections)
	}
	return nil
}

func (s runningStack) forkRepeatedly(series *Series, times int) {
	for range times {
		s.sleep(s.options.Settle / 3)
		var copies []*ramet.Sandbox
		series.sample(func() (err error) {
			copies, err = s.fork(1)
			return err
		})
		s.removeAll(copies)
	}
}

func (s runningStack) measureMemory() error {
	const name = "compose: memory private to a copy"
	copies, err := s.fork(5)
	defer s.removeAll(copies)
	if err != nil {
		return err
	}
	s.sleep(s.options.Settle)
	processes := processesOf(copies)
	if len(processes) == 0 {
		s.notMeasured(name, notLocal)
		return nil
	}
	private := s.series(mebibytes, name)
	for _, dirs := range processes {
		private.add(PrivateMemoryOf(dirs), nil)
	}
	s.judge(private, 1, mebibytes, atMost(60))
	return nil
}
