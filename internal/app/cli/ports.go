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

func (a *app) urlCommand() *cobra.Command {
	var ttl time.Duration
	var plain bool
	command := &cobra.Command{
		Use: "url SANDBOX PORT", Short: "Print a URL that opens a port: a signed link, unless the port is public", Args: arguments(2, 2), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			number, err := parsePort(args[1])
			if err != nil {
				return err
			}
			sandbox := a.client.Sandbox(args[0])
			port, err := sandbox.Port(ctx, number)
			if err != nil {
				return err
			} else if plain || port.Public {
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

func (a *app) forwardCommand() *cobra.Command {
	return &cobra.Command{
		Use: "forward SANDBOX [[ADDRESS:]LOCAL:]PORT", Short: "Tunnel a local TCP port to a sandbox's, until interrupted", Args: arguments(2, 2), ValidArgsFunction: a.completeSandbox,
		Long: "Tunnel a local TCP port to a sandbox's, until interrupted. It listens on 127.0.0.1 and the same port unless told otherwise; LOCAL 0 takes a free one.",
		RunE: action(func(ctx context.Context, args []string) error {
			local, remote := args[1], args[1]
			if i := strings.LastIndex(args[1], ":"); i >= 0 {
				local, remote = args[1][:i], args[1][i+1:]
			}
			if !strings.Contains(local, ":") {
				local = "127.0.0.1:" + local
			}
			port, err := parsePort(remote)
			if err != nil {
				return err
			}
			sandbox := a.client.Sandbox(args[0])
			if _, err := sandbox.Port(ctx, port); err != nil {
				return err
			}
			listener, err := net.Listen("tcp", local)
			if err != nil {
				return err
			}
			defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
			err = a.print(map[string]string{"address": listener.Addr().String()}, []any{listener.Addr()})
			for err == nil {
				var conn net.Conn
				if conn, err = listener.Accept(); err == nil {
					go tunnelTo(ctx, traffic.NewSocket(conn.(*net.TCPConn)), sandbox, port)
				}
			}
			if ctx.Err() != nil {
				return nil
			}
			return err
		}),
	}
}

func tunnelTo(ctx context.Context, local *traffic.Socket, sandbox *ramet.Sandbox, port int) {
	tunnel, err := sandbox.Dial(ctx, port)
	if err != nil {
		local.Reset()
		fmt.Fprintln(os.Stderr, "ramet:", printable(err.Error(), ""))
		return
	}
	_ = traffic.Join(local, tunnel) // The local program has been told.
}
