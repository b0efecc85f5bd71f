// Package gateway is the sandboxes' only way out. It ends each guest's packets in a
// network stack of its own, asks the policy, and makes ordinary connections in their place.
//
// All that it reads is hostile, so it is a process of its own, without root or
// files, and with few system calls. It stores nothing: its server says what each cable may do, and collects the record.
package gateway

import (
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

type gateway struct {
	outside atomic.Pointer[outside]
	ledger  traffic.Ledger
	links   links
	budget  *budget.Budget
	// cables, by machine, belong to the goroutine that takes requests.
	cables map[string]*cable
}

// RunIfAsked does not return if this process was started as a gateway.
func RunIfAsked() {
	if !jail.StartedAs(control.Command) {
		return
	}
	if err := run(); !errors.Is(err, io.EOF) && !errors.Is(err, unix.ECONNRESET) {
		fmt.Fprintln(os.Stderr, "gateway:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run() error {
	server, err := control.NewConn(control.FD)
	if err != nil {
		return err
	}
	roots := upstream.SystemRoots()
	capacity, err := hostCapacity()
	if err != nil {
		return err
	}
	if err := jail.Enter(jail.GatewayUID, allowedCalls()); err != nil {
		return err
	}
	debug.SetGCPercent(200)
	// Each busy connection also keeps a sandbox's CPU busy, from which idle threads here would only take.
	runtime.GOMAXPROCS(max(1, runtime.NumCPU()/2))
	g := &gateway{cables: make(map[string]*cable)}
	for {
		var request control.Request
		fd, err := server.ReceiveWithFile(&request)
		if err != nil {
			return err
		}
		switch {
		case request.Configure != nil:
			configured, err := newOutside(request.Configure, roots)
			if err != nil {
				return err
			}
			g.outside.Store(configured)
			if g.budget == nil {
				g.divide(capacity, request.Configure.MemoryBytes)
			}
		case request.Plug != nil:
			g.plug(request.Plug, fd)
		case g.cables[request.Unplug] != nil:
			g.cables[request.Unplug].close()
			delete(g.cables, request.Unplug)
		}
		var reply control.Reply
		if request.Collect != nil {
			reply.Traffic = g.ledger.Take(*request.Collect)
		}
		if request.Answer {
			if err := server.Send(reply); err != nil {
				return errors.Join(io.EOF, err)
			}
		}
	}
}

// divide gives the connections half of the memory. The rest is for garbage, and for each sandbox's stack, rules and names.
func (g *gateway) divide(capacity budget.Amount, memoryBytes int64) {
	capacity[budget.Memory] = memoryBytes / 2
	g.budget = budget.New(capacity)
	debug.SetMemoryLimit(memoryBytes / 8 * 5) // The sockets' queues count too, and Go does not see them.
}

func (g *gateway) plug(plug *control.Plug, fd int) {
	if c := g.cables[plug.MachineID]; c != nil {
		c.follow(plug)
	} else if fd >= 0 {
		g.cables[plug.MachineID] = g.newCable(plug, fd)
	} else {
		fmt.Fprintf(os.Stderr, "gateway: sandbox %s has no network until it is resumed: its cable did not arrive, as when descriptors run out\n", plug.SandboxID)
	}
}
