package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	ramet "ramet/sdk/go"
)

const ruleHelp = "A rule is an address, a CIDR range, a domain, *.domain or *, with an optional :port or :from-to."

// These take their defaults from what the settings are.

func egressFlags(flags *pflag.FlagSet, e *ramet.Egress) {
	flags.StringSliceVar(&e.Allow, "allow", e.Allow, "reach only these `rules`, such as pypi.org,*.github.com:443")
	flags.StringSliceVar(&e.Deny, "deny", e.Deny, "never reach these `rules`")
	flags.IntVar(&e.MaxKiBPerSecond, "max-kib-per-second", e.MaxKiBPerSecond, "bandwidth in each direction (default no limit)")
	flags.IntVar(&e.MaxConnections, "max-connections", e.MaxConnections, "connections open at once (default 512)")
}

func networkFlags(flags *pflag.FlagSet, n *ramet.Network) {
	egressFlags(flags, &n.Egress)
	flags.BoolVar(&n.Disabled, "no-network", n.Disabled, "leave it no way out at all")
	flags.StringSliceVar(&n.Secrets, "secret", n.Secrets, "`names` of secrets for the gateway to add to its requests")
	flags.StringVar(&n.Link, "link", n.Link, "a private network, whose members reach each other by name")
	flags.BoolVar(&n.Public, "public", n.Public, "open all its port URLs to anyone")
	flags.IntSliceVar(&n.PublicPorts, "public-port", n.PublicPorts, "open these `ports` to anyone")
	flags.BoolVar(&n.Wake, "wake", n.Wake, "let a request to a port URL resume it")
	flags.StringVar(&n.PortHost, "port-host", n.PortHost, "the Host that its servers are given, such as localhost:{port}")
}

func ceilingFlags(flags *pflag.FlagSet, c *ramet.Ceiling) {
	egressFlags(flags, &c.Egress)
	flags.StringSliceVar(&c.Open, "open", c.Open, "`rules` for what may be reached of the private ranges and the host")
	flags.BoolVar(&c.PrivatePorts, "private-ports", c.PrivatePorts, "let no port URL be public")
}

func (a *app) networkCommand() *cobra.Command {
	command := &cobra.Command{Use: "network SANDBOX", Short: "Show or change a sandbox's network", Long: ruleHelp, Args: arguments(1, 1), ValidArgsFunction: a.completeSandbox}
	define := func(flags *pflag.FlagSet, n *ramet.Network) {
		networkFlags(flags, n)
		flags.Var(headerRules{&n.Headers}, "headers", "keep only these header `rules`, each as HOST/NAME; '' removes all")
	}
	set := func(s *ramet.Sandbox, ctx context.Context, n ramet.Network) (*ramet.Sandbox, error) {
		n.Headers = append([]ramet.HeaderRule{}, n.Headers...) // With nil, the server would keep those that it has.
		return s.SetNetwork(ctx, n, givenNetworkFields(command.Flags())...)
	}
	return sandboxSettingsCommand(a, command, define, func(s *ramet.Sandbox) ramet.Network { return s.Network }, set)
}

// givenNetworkFields names what the flags change, so that another caller's change of the rest is not undone. None stands for all.
func givenNetworkFields(flags *pflag.FlagSet) (fields []string) {
	if reset, _ := flags.GetBool("reset"); reset {
		return nil
	}
	for flag, field := range map[string]string{
		"allow": "allow", "deny": "deny", "max-kib-per-second": "max_kib_per_second", "max-connections": "max_connections", "no-network": "disabled", "secret": "secrets",
		"headers": "headers", "link": "link", "public": "public", "public-port": "public_ports", "wake": "wake", "port-host": "port_host",
	} {
		if flags.Changed(flag) {
			fields = append(fields, field)
		}
	}
	return fields
}

func (a *app) ceilingCommand() *cobra.Command {
	command := &cobra.Command{Use: "ceiling PROJECT", Short: "Show or change what a project's sandboxes may reach at most", Long: ruleHelp, Args: arguments(1, 1)}
	return settingsCommand(a, command, ceilingFlags,
		func(ctx context.Context, project string) (ramet.Ceiling, error) {
			return a.client.Ceiling(ctx, project)
		},
		func(ctx context.Context, project string, ceiling ramet.Ceiling) error {
			return a.client.SetCeiling(ctx, project, ceiling)
		})
}

func (a *app) trafficCommand() *cobra.Command {
	var onlyRefused bool
	command := &cobra.Command{
		Use: "traffic SANDBOX", Short: "List a sandbox's connections, look-ups and refusals", Args: arguments(1, 1), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			entries, err := a.client.Sandbox(args[0]).Traffic(ctx)
			if err != nil {
				return err
			}
			entries = slices.DeleteFunc(entries, func(e ramet.Traffic) bool { return onlyRefused && e.Outcome != "refused" })
			rows := [][]any{{"LAST", "PROTOCOL", "NAME", "ADDRESS", "COUNT", "SENT", "RECEIVED", "OUTCOME"}}
			for _, e := range entries {
				address, outcome := strings.TrimSuffix(fmt.Sprint(e.Address, ":", e.Port), ":0"), strings.TrimSuffix(e.Outcome+": "+e.Reason, ": ")
				rows = append(rows, []any{e.LastAt.Local().Format(time.DateTime), e.Protocol, e.Name, address, e.Count, e.SentBytes, e.ReceivedBytes, outcome})
			}
			return a.print(entries, rows...)
		}),
	}
	command.Flags().BoolVar(&onlyRefused, "refused", false, "list only what the policy refused")
	return command
}
