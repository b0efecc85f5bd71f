package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	ramet "ramet/sdk/go"
)

const ruleHelp = "A rule is an address, a CIDR range, a domain, *.domain or *, with an optional :port or :from-to."

// The following functions take each flag's default from the settings that they are given, as settingsCommand needs.

func egressFlags(flags *pflag.FlagSet, e *ramet.Egress) {
	flags.StringSliceVar(&e.Allow, "allow", e.Allow, "allow only what matches these `rules`, such as pypi.org,*.github.com:443")
	flags.StringSliceVar(&e.Deny, "deny", e.Deny, "refuse what matches these `rules`")
	flags.IntVar(&e.MaxKiBPerSecond, "max-kib-per-second", e.MaxKiBPerSecond, "the bandwidth in each direction (default no limit)")
	flags.IntVar(&e.MaxConnections, "max-connections", e.MaxConnections, "how many connections may be open at once (default 512)")
}

func networkFlags(flags *pflag.FlagSet, n *ramet.Network) {
	egressFlags(flags, &n.Egress)
	flags.BoolVar(&n.Disabled, "no-network", n.Disabled, "give the sandbox no outbound network at all")
	flags.StringSliceVar(&n.Secrets, "secret", n.Secrets, "the `names` of secrets for the gateway to add to the sandbox's requests")
	flags.StringVar(&n.Link, "link", n.Link, "a private network, whose members reach each other by name")
	flags.BoolVar(&n.Public, "public", n.Public, "open all of the sandbox's port URLs to anyone")
	flags.IntSliceVar(&n.PublicPorts, "public-port", n.PublicPorts, "open these `ports` to anyone")
	flags.BoolVar(&n.Wake, "wake", n.Wake, "let a request to a port URL resume the sandbox")
	flags.StringVar(&n.PortHost, "port-host", n.PortHost, "the Host header that the sandbox's servers get, such as localhost:{port}")
}

func ceilingFlags(flags *pflag.FlagSet, c *ramet.Ceiling) {
	egressFlags(flags, &c.Egress)
	flags.StringSliceVar(&c.Open, "open", c.Open, "`rules` for what may be reached of the private ranges and the host")
	flags.BoolVar(&c.PrivatePorts, "private-ports", c.PrivatePorts, "let no port URL be public")
}

func networkCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:               "network SANDBOX",
		Short:             "Show or change a sandbox's network",
		Long:              ruleHelp,
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSandbox,
	}
	return settingsCommand(a, command, settings[ramet.Network]{
		defineFlags: func(flags *pflag.FlagSet, n *ramet.Network) {
			networkFlags(flags, n)
			flags.Var(headerRules{&n.Headers}, "headers", "keep only these header `rules`, each as HOST/NAME; '' removes all")
		},
		get: func(ctx context.Context, id string) (ramet.Network, error) {
			sandbox, err := a.client.Get(ctx, id)
			if err != nil {
				return ramet.Network{}, err
			}
			return sandbox.Network, nil
		},
		set: func(ctx context.Context, id string, n ramet.Network) error {
			if n.Headers == nil {
				n.Headers = []ramet.HeaderRule{} // With nil, the server would keep the rules that it has.
			}
			_, err := a.client.Sandbox(id).SetNetwork(ctx, n, givenNetworkFields(command.Flags())...)
			return err
		},
	})
}

// networkFields has the API's field for each flag of the command network.
var networkFields = map[string]string{
	"allow":              "allow",
	"deny":               "deny",
	"max-kib-per-second": "max_kib_per_second",
	"max-connections":    "max_connections",
	"no-network":         "disabled",
	"secret":             "secrets",
	"headers":            "headers",
	"link":               "link",
	"public":             "public",
	"public-port":        "public_ports",
	"wake":               "wake",
	"port-host":          "port_host",
}

// givenNetworkFields names the fields that the flags change, so that another caller's change to the other fields is not undone.
// An empty result stands for all fields.
func givenNetworkFields(flags *pflag.FlagSet) []string {
	if reset, _ := flags.GetBool("reset"); reset {
		return nil
	}
	var fields []string
	for flag, field := range networkFields {
		if flags.Changed(flag) {
			fields = append(fields, field)
		}
	}
	return fields
}

func ceilingCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "ceiling PROJECT",
		Short: "Show or change what a project's sandboxes may reach at most",
		Long:  ruleHelp,
		Args:  arguments(1, 1),
	}
	return settingsCommand(a, command, settings[ramet.Ceiling]{
		defineFlags: ceilingFlags,
		get: func(ctx context.Context, project string) (ramet.Ceiling, error) {
			return a.client.Ceiling(ctx, project)
		},
		set: func(ctx context.Context, project string, ceiling ramet.Ceiling) error {
			return a.client.SetCeiling(ctx, project, ceiling)
		},
	})
}
