package gateway

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

// newTestGateway can dial nothing, and has no resolver.
func newTestGateway(t *testing.T, memory int64) (_ *gateway, attach func(control.NetworkConfig) *virtualLink) {
	g := &gateway{budget: budget.New(budget.Amount{memory, 100, 100}), virtualLinks: make(map[string]*virtualLink)}
	g.host.Store(&hostConfig{Dialer: new(upstream.Dialer)})
	return g, func(config control.NetworkConfig) *virtualLink {
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			t.Fatal(err)
		}
		_ = unix.Close(ends[1])
		g.attach(&config, ends[0])
		t.Cleanup(func() { g.detach(config.MachineID) })
		return g.virtualLinks[config.MachineID]
	}
}

func largeConfig(project, id string) control.NetworkConfig {
	value := strings.Repeat("x", 1<<20)
	return control.NetworkConfig{MachineID: id, SandboxID: id, Project: project, Secrets: []control.Secret{{Value: value}}}
}

func TestLargeConfigsStayWithinTheirProjectsShare(t *testing.T) {
	g, attach := newTestGateway(t, 8<<20) // Claims may take 7 MiB of this.
	countKept := func() (kept int) {
		for _, link := range g.virtualLinks {
			if link.config.Load().secrets != nil {
				kept++
			}
		}
		return kept
	}
	var last *virtualLink
	for i := range 10 {
		last = attach(largeConfig("hog", fmt.Sprint("hog", i)))
	}
	if kept := countKept(); kept != 7 {
		t.Errorf("the gateway holds %d configs", kept)
	}
	_, refusal := last.resolveLocally("a.test")
	if !strings.Contains(refusal, "this project holds the most") {
		t.Errorf("a sandbox without its rules is told %q", refusal)
	}
	small := attach(control.NetworkConfig{MachineID: "small", SandboxID: "small", Project: "hog"})
	other := attach(largeConfig("other", "other"))
	for _, link := range []*virtualLink{small, other} {
		if config := link.config.Load(); config.blocked != "" {
			t.Errorf("%s is blocked: %s", config.sandboxID, config.blocked)
		}
	}
	// The other project has evicted one more config, in the background.
	deadline := time.Now().Add(10 * time.Second)
	for countKept() != 7 {
		if time.Now().After(deadline) {
			t.Fatalf("the gateway holds %d configs", countKept())
		}
		time.Sleep(time.Millisecond)
	}

	reply, err := g.handle(control.Request{Collect: new(traffic.AllSandboxes)}, -1)
	if err != nil || len(reply.Resend) != 4 {
		t.Fatalf("the server is asked for %v, %v", reply.Resend, err)
	}
	g.detach("other")
	id := reply.Resend[0]
	g.attach(new(largeConfig("hog", id)), -1)
	if config := g.virtualLinks[id].config.Load(); config.blocked != "" || config.secrets == nil {
		t.Errorf("the config has not come back once there was room: %s", config.blocked)
	}
}
