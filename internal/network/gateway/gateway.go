// Package gateway is the process through which all outbound traffic of the sandboxes passes. It
// terminates each guest's packets in a user-space network stack, asks package egress whether the
// destination is allowed, and opens an ordinary socket on the guest's behalf.
//
// All input of the gateway is hostile, so it runs without root, without files, and under a seccomp
// filter. It stores nothing: the server sends it each sandbox's network config, and collects the flow log.
//
// A packet arrives at a virtualLink. From there it goes to dns.go if it is for a resolver, and otherwise
// to tcp.go or udp.go, which open a flow. flowpolicy.go applies the egress rules to the flow, inspect.go
// learns the host name from its first bytes, and http.go relays requests that need a check or a secret.
package gateway

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
	"ramet/internal/sys/jail"
)

// gateway is the state that all sandboxes share.
type gateway struct {
	// These two are read before the process enters its jail.
	systemRoots *x509.CertPool
	capacity    budget.Amount

	host     atomic.Pointer[hostConfig]
	flowLog  traffic.FlowLog
	networks privateNetworks
	budget   *budget.Budget
	// virtualLinks is keyed by machine id. Only the goroutine that serves the server's requests uses it.
	virtualLinks map[string]*virtualLink
}

// RunIfAsked does not return if this process was started as a gateway.
func RunIfAsked() {
	if !jail.StartedAs(control.Command) {
		return
	}
	err := run()
	if errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) { // The server has exited.
		os.Exit(0)
	}
	fmt.Fprintln(os.Stderr, "gateway:", err)
	os.Exit(1)
}

func run() error {
	server, err := control.NewConn(control.FD)
	if err != nil {
		return err
	}
	g := &gateway{systemRoots: upstream.SystemRoots(), virtualLinks: make(map[string]*virtualLink)}
	g.capacity, err = hostCapacity()
	if err != nil {
		return err
	}
	if err := jail.Enter(jail.GatewayUID, allowedCalls()); err != nil {
		return err
	}
	debug.SetGCPercent(200)
	// Each busy connection also keeps a sandbox's CPU busy, and spinning threads here would compete with that sandbox.
	runtime.GOMAXPROCS(max(1, runtime.NumCPU()/2))
	return g.serve(server)
}

// serve carries out the server's requests in order, until the connection fails.
func (g *gateway) serve(server control.Conn) error {
	for {
		var request control.Request
		fd, err := server.ReceiveWithFile(&request)
		if err != nil {
			return err
		}
		reply, err := g.handle(request, fd)
		if err != nil {
			return err
		}
		if !request.WantReply {
			continue
		}
		if err := server.Send(reply); err != nil {
			return errors.Join(io.EOF, err)
		}
	}
}

func (g *gateway) handle(request control.Request, fd int) (control.Reply, error) {
	var reply control.Reply
	switch {
	case request.Configure != nil:
		if err := g.configure(request.Configure); err != nil {
			return reply, err
		}
	case request.Attach != nil:
		g.attach(request.Attach, fd)
	case request.Detach != "":
		g.detach(request.Detach)
	}
	if request.Collect == nil {
		return reply, nil
	}
	reply.Traffic = g.flowLog.Take(*request.Collect)
	if *request.Collect == traffic.AllSandboxes {
		reply.Resend = g.droppedConfigs()
	}
	return reply, nil
}

func (g *gateway) configure(settings *control.Settings) error {
	host, err := newHostConfig(settings, g.systemRoots)
	if err != nil {
		return err
	}
	g.host.Store(host)
	if g.budget == nil {
		g.divideMemory(settings.MemoryBytes)
	}
	return nil
}

// divideMemory gives the budget half of the memory. The rest is for garbage, and for the little that every sandbox has.
func (g *gateway) divideMemory(bytes int64) {
	g.capacity[budget.Memory] = bytes / 2
	g.budget = budget.New(g.capacity)
	debug.SetMemoryLimit(bytes / 8 * 5) // The sockets' queues count too, and Go does not see them.
}

// attach opens a machine's virtual link, or changes the config of a link that is open. It takes over fd, which may be -1.
func (g *gateway) attach(config *control.NetworkConfig, fd int) {
	if link := g.virtualLinks[config.MachineID]; link != nil {
		if fd >= 0 {
			_ = unix.Close(fd) // It is a second descriptor of the same socket.
		}
		link.apply(config)
		return
	}
	if fd < 0 {
		fmt.Fprintf(os.Stderr, "gateway: sandbox %s has no network until it is resumed: its virtual link did not arrive, as when descriptors run out\n", config.SandboxID)
		return
	}
	g.virtualLinks[config.MachineID] = g.newVirtualLink(config, fd)
}

func (g *gateway) detach(machineID string) {
	link := g.virtualLinks[machineID]
	if link == nil {
		return
	}
	link.close()
	delete(g.virtualLinks, machineID)
}
