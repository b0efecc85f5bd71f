package controller

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/sandbox"
)

// slowMachine makes its config take as long as one with many secrets.
type slowMachine struct{ sandbox.Machine }

func (slowMachine) ID() string {
	time.Sleep(2 * time.Millisecond)
	return "machine"
}

// fakeGateway counts the configs that it is sent.
func fakeGateway(t *testing.T) (_ *process, configs *atomic.Int32) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	ours, oursErr := control.NewConn(ends[0])
	theirs, theirsErr := control.NewConn(ends[1])
	if err := errors.Join(oursErr, theirsErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ours.Close() })
	configs = new(atomic.Int32)
	go func() {
		defer func() { _ = theirs.Close() }()
		for {
			var request control.Request
			if err := theirs.Receive(&request); err != nil {
				return
			}
			if request.Attach != nil {
				configs.Add(1)
			}
			if request.WantReply {
				_ = theirs.Send(control.Reply{})
			}
		}
	}()
	return &process{conn: ours}, configs
}

func TestAChangeForManySandboxesHoldsUpNoOtherProject(t *testing.T) {
	const sandboxes = 500
	gateway, configs := fakeGateway(t)
	s := &Service{process: gateway, attachments: make(map[string]*attachment)}
	for i := range sandboxes {
		s.attachments[fmt.Sprint(i)] = &attachment{machine: slowMachine{}, inboundThrottle: traffic.NewThrottle()}
	}
	var changing sync.WaitGroup
	changing.Go(func() { s.reconfigure(func(sandbox.Record) bool { return true }) })
	for configs.Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	s.Detach("another project's")
	if sent := configs.Load(); sent > sandboxes*9/10 {
		t.Errorf("the other project has waited for %d configs", sent)
	}
	changing.Wait()
	if sent := configs.Load(); sent != sandboxes {
		t.Errorf("the change has returned after %d configs", sent)
	}
}
