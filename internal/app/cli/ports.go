package cli

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ramet/internal/network/traffic"
	ramet "ramet/sdk/go"
)

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", text)
	}
	return int(port), nil
}

func urlCommand(a *app) *cobra.Command {
	var ttl time.Duration
	var plain bool
	command := &cobra.Command{
		Use:               "url SANDBOX PORT",
		Short:             "Print a URL that opens a port, which is a signed link unless the port is public",
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			number, err := parsePort(args[1])
			if err != nil {
				return err
			}
			sandbox := a.client.Sandbox(args[0])
			port, err := sandbox.Port(ctx, number)
			if err != nil {
				return err
			}
			if plain || port.Public {
				return a.print(port, []any{port.URL})
			}
			link, err := sandbox.Link(ctx, number, ttl)
			if err != nil {
				return err
			}
			return a.print(link, []any{link.URL})
		}),
	}
	command.Flags().DurationVar(&ttl, "ttl", time.Hour, "how long the link lasts")
	command.Flags().BoolVar(&plain, "plain", false, "sign nothing; with --json, also print the token for the header "+ramet.PortTokenHeader)
	return command
}

func forwardCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "forward SANDBOX [[ADDRESS:]LOCAL:]PORT",
		Short:             "Tunnel a local TCP port to a port of a sandbox, until interrupted",
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeSandbox,
		Long: "Tunnel a local TCP port to a port of a sandbox, until interrupted. By default the tunnel listens on 127.0.0.1, and on the same port. " +
			"If LOCAL is 0, it takes a free port.",
		RunE: action(func(ctx context.Context, args []string) error {
			local, port, err := parseForwarding(args[1])
			if err != nil {
				return err
			}
			sandbox := a.client.Sandbox(args[0])
			// A wrong sandbox is reported now, and not at the first connection.
			if _, err := sandbox.Port(ctx, port); err != nil {
				return err
			}
			listener, err := net.Listen("tcp", local)
			if err != nil {
				return err
			}
			stop := context.AfterFunc(ctx, func() { _ = listener.Close() })
			defer stop()
			return unlessInterrupted(ctx, a.forward(ctx, listener, sandbox, port))
		}),
	}
}

// parseForwarding reads [[ADDRESS:]LOCAL:]PORT.
func parseForwarding(text string) (localAddress string, port int, err error) {
	local, remote, found := strings.CutLast(text, ":")
	if !found {
		remote = text
	}
	if !strings.Contains(local, ":") {
		local = "127.0.0.1:" + local
	}
	port, err = parsePort(remote)
	return local, port, err
}

// forward prints the listener's address, and tunnels its connections until it fails.
func (a *app) forward(ctx context.Context, listener net.Listener, sandbox *ramet.Sandbox, port int) error {
	address := listener.Addr().String()
	if err := a.print(map[string]string{"address": address}, []any{address}); err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go tunnelTo(ctx, traffic.NewSocket(conn.(*net.TCPConn)), sandbox, port)
	}
}

func tunnelTo(ctx context.Context, local *traffic.Socket, sandbox *ramet.Sandbox, port int) {
	tunnel, err := sandbox.Dial(ctx, port)
	if err != nil {
		local.Reset()
		fmt.Fprintln(os.Stderr, "ramet:", printable(err.Error(), ""))
		return
	}
	_ = traffic.Join(local, tunnel) // A failure has reset the local connection, which tells the local program.
}
