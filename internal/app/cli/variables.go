package cli

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

// clientVariables returns, for each product, the environment variables that point its clients at the server.
func clientVariables(config ramet.Config) map[string]map[string]string {
	return map[string]map[string]string{
		"e2b": {
			"E2B_API_URL":        config.URL,
			"E2B_SANDBOX_URL":    config.URL,
			"E2B_VOLUME_API_URL": config.URL,
			"E2B_DOMAIN":         e2bDomain(config.URL),
			"E2B_API_KEY":        config.APIKey,
		},
		"podflare": {
			"PODFLARE_HOSTD_URL": config.URL,
			"PODFLARE_API_URL":   config.URL,
			"PODFLARE_API_KEY":   config.APIKey,
		},
	}
}

// e2bDomain only keeps stray requests from going to E2B's own servers, since the server names its real domain with each sandbox.
func e2bDomain(serverURL string) string {
	parsed, err := url.Parse(serverURL)
	if err != nil {
		return "localhost"
	}
	domain := parsed.Hostname()
	if _, err := netip.ParseAddr(domain); err == nil {
		domain = "localhost" // An IP address can have no subdomains.
	}
	if parsed.Port() == "" {
		return domain
	}
	return domain + ":" + parsed.Port()
}

func envCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:       "env [e2b|podflare]",
		Short:     "Print the variables that point E2B's or Podflare's clients at this server",
		Example:   `  eval "$(ramet env)"`,
		ValidArgs: []string{"e2b", "podflare"},
		Args:      cobra.MatchAll(arguments(0, 1), cobra.OnlyValidArgs),
		RunE: action(func(ctx context.Context, products []string) error {
			if _, err := a.client.Secrets(ctx); err != nil { // A wrong URL or key is best found out here.
				return err
			}
			all := make(map[string]string)
			for product, variables := range clientVariables(a.client.Config()) {
				if len(products) == 0 || products[0] == product {
					maps.Copy(all, variables)
				}
			}
			if a.json {
				return a.print(all)
			}
			for _, name := range slices.Sorted(maps.Keys(all)) {
				fmt.Printf("export %s='%s'\n", name, strings.ReplaceAll(all[name], "'", `'\''`))
			}
			return nil
		}),
	}
}
