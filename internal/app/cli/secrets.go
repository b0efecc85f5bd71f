package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	ramet "ramet/sdk/go"
)

func secretCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "secret", Short: "Manage credentials that sandboxes can use, and cannot read"}
	add := subcommands(command)
	var binding ramet.Binding
	set := add("set NAME", "Store a secret, whose value is read from the standard input", 1, func(ctx context.Context, args []string) error {
		value, err := readSecret()
		if err != nil {
			return err
		}
		secret, err := a.client.SetSecret(ctx, args[0], value, binding)
		if err != nil {
			return err
		}
		return a.print(secret)
	})
	set.Flags().StringSliceVar(&binding.Hosts, "host", nil, "the `domains` that the secret is sent to, such as api.github.com or *.example.com:8443")
	set.Flags().StringVar(&binding.Header, "header", "", "the header that carries the secret (default Authorization)")
	set.Flags().StringVar(&binding.Format, "format", "", "the header's value (default 'Bearer {secret}' for Authorization, and otherwise '{secret}')")
	set.Flags().StringVar(&binding.Username, "username", "", "send the secret as this user's Basic password, as git and pip servers want")
	_ = set.MarkFlagRequired("host") // The flag exists.
	add("ls", "List the secrets, without their values", 0, func(ctx context.Context, _ []string) error {
		secrets, err := a.client.Secrets(ctx)
		if err != nil {
			return err
		}
		rows := [][]any{{"NAME", "HOSTS", "SENT AS", "UPDATED"}}
		for _, s := range secrets {
			sent := s.Header + ": " + cmp.Or(s.Format, "Basic, as "+s.Username)
			if len(s.Hosts) == 0 {
				sent = "a header rule says"
			}
			rows = append(rows, []any{s.Name, strings.Join(s.Hosts, ","), sent, localTime(s.UpdatedAt)})
		}
		return a.print(secrets, rows...)
	})
	add("rm NAME", "Delete a secret", 1, func(ctx context.Context, args []string) error {
		return a.client.DeleteSecret(ctx, args[0])
	})
	return command
}

// readSecret reads the standard input. An argument would be seen by other users, and stay in the shell's history.
func readSecret() (string, error) {
	var value []byte
	var err error
	input := int(os.Stdin.Fd())
	if term.IsTerminal(input) {
		fmt.Fprint(os.Stderr, "Value: ")
		value, err = term.ReadPassword(input)
		fmt.Fprintln(os.Stderr)
	} else {
		value, err = io.ReadAll(io.LimitReader(os.Stdin, 1<<20))
	}
	const byteOrderMark = "\ufeff"
	return strings.TrimSpace(strings.TrimPrefix(string(value), byteOrderMark)), err
}
