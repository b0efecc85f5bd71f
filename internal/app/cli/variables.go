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

// clientVariables returns, by product, those that point its clients at the server.
func clientVariables(config ramet.Config) map[string]map[string]string {
	domain := "localhost" // The server names its own with each sandbox. This one keeps any other request from E2B's.
	if parsed, err := url.Parse(config.URL); err == nil {
		if _, err := netip.ParseAddr(parsed.Hostname()); err != nil {
			domain = parsed.Hostname()
		}
		domain = strings.TrimSuffix(domain+":"+parsed.Port(), ":")
	}
	return map[string]map[string]string{
		"e2b":      {"E2B_API_URL": config.URL, "E2B_SANDBOX_URL": config.URL, "E2B_VOLUME_API_URL": config.URL, "E2B_DOMAIN": domain, "E2B_API_KEY": config.APIKey},
		"podflare": {"PODFLARE_HOSTD_URL": config.URL, "PODFLARE_API_URL": config.URL, "PODFLARE_API_KEY": config.APIKey},
	}
}

func (a *app) envCommand() *cobra.Command {
	return &cobra.Command{
		Use: "env [e2b|podflare]", Short: "Print the variables that point E2B's or Podflare's clients at this server", Example: `  eval "$(ramet env)"`,
		ValidArgs: []string{"e2b", "podflare"}, Args: cobra.MatchAll(arguments(0, 1), cobra.OnlyValidArgs),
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
