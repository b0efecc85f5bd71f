package cli

import (
	"context"
	_ "embed" // for the server's script
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"

	"ramet/internal/app/sshconfig"
	ramet "ramet/sdk/go"
)

// SSH runs over a command's standard streams, so the API's key is what lets a client in, and proves the sandbox to it.
// The client's own key only satisfies sshd, and the host's is new each time.

//go:embed sshd.sh
var sshdScript string

var sshTarget = regexp.MustCompile(`^([A-Za-z0-9_][A-Za-z0-9._-]*@)?[A-Za-z0-9][A-Za-z0-9._-]*$`)

// sshOptions returns the lines of ssh_config with which ssh reaches a sandbox. proxyFlags are for ssh-proxy.
func (a *app) sshOptions(proxyFlags ...string) ([]string, error) {
	identity, _, err := sshIdentity()
	if err != nil {
		return nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	url := a.client.Config().URL
	if strings.ContainsAny(identity+program+url, "\"$`\n") {
		return nil, errors.New("ssh cannot be given a path or a URL with a quote or a dollar sign")
	}
	proxy := slices.Concat([]string{quoteForSSH(program), "--url", quoteForSSH(url), "ssh-proxy"}, proxyFlags, []string{"--", "%n"})
	options := []string{
		"ProxyCommand " + strings.Join(proxy, " "),
		"IdentityFile " + quoteForSSH(identity),
		"UserKnownHostsFile " + os.DevNull,
	}
	return append(options, sshconfig.Options...), nil
}

func quoteForSSH(text string) string {
	return `"` + strings.ReplaceAll(filepath.ToSlash(text), "%", "%%") + `"`
}

func sshCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:                   "ssh [USER@]SANDBOX [SSH'S ARGUMENTS...]",
		Short:                 "Connect to a sandbox with OpenSSH",
		Args:                  arguments(1, unlimited),
		ValidArgsFunction:     a.completeSandbox,
		DisableFlagsInUseLine: true,
	}
	command.Flags().SetInterspersed(false)
	return passingExitCode(command, func(_ context.Context, args []string) error {
		argv, err := a.sshArguments(args)
		if err != nil {
			return err
		}
		// ssh gets no context, since it has the terminal and thus gets the interrupts itself.
		client := exec.Command("ssh", argv...)
		client.Stdin = os.Stdin
		client.Stdout = os.Stdout
		client.Stderr = os.Stderr
		err = client.Run()
		if client.ProcessState == nil {
			return fmt.Errorf("this needs OpenSSH's client: %w", err)
		}
		return exitError{code: client.ProcessState.ExitCode() & 0xff}
	})
}

// sshArguments turns the arguments of `ramet ssh` into those of ssh.
func (a *app) sshArguments(args []string) ([]string, error) {
	options, err := a.sshOptions("--no-config")
	if err != nil {
		return nil, err
	}
	target := args[0]
	if !sshTarget.MatchString(target) {
		return nil, fmt.Errorf("%.100q is not a sandbox's id or name", target)
	}
	if !strings.Contains(target, "@") {
		options = append(options, "User user")
	}
	if sshconfig.FileOf(args) != "" {
		options = append(options, sshconfig.Refusals...)
	}
	argv := []string{"-F", "none"}
	for _, option := range options {
		argv = append(argv, "-o", option)
	}
	argv = append(argv, target+sshconfig.Suffix)
	return append(argv, args[1:]...), nil
}

func sshProxyCommand(a *app) *cobra.Command {
	var noConfig bool
	command := &cobra.Command{
		Use:    "ssh-proxy HOST",
		Short:  "Be ssh's ProxyCommand",
		Hidden: true,
		Args:   arguments(1, 1),
		RunE: action(func(ctx context.Context, args []string) error {
			id := strings.TrimSuffix(args[0], sshconfig.Suffix)
			// The sandbox may have replaced its sshd, so only this side can keep a forwarding from it.
			if !noConfig {
				if err := sshconfig.Check(ctx, callersSSHConfig(), id); err != nil {
					return err
				}
			}
			return runSSHD(ctx, a.client.Sandbox(id))
		}),
	}
	command.Flags().BoolVar(&noConfig, "no-config", false, "ssh reads no configuration")
	return command
}

// runSSHD runs an SSH server in a sandbox, on this program's standard streams.
func runSSHD(ctx context.Context, sandbox *ramet.Sandbox) error {
	_, key, err := sshIdentity()
	if err != nil {
		return err
	}
	signal.Ignore(os.Interrupt) // An interrupt is meant for ssh.
	ignoreBrokenPipe()

	var process *ramet.Process
	var stderr limitedWriter
	sshd := ramet.Command{Argv: []string{"sh", "-c", sshdScript, "sshd", string(ssh.MarshalAuthorizedKey(key))}, User: "root", Dir: "/"}
	streams := ramet.Streams{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: &stderr, Started: func(p *ramet.Process) { process = p }}
	exit, err := sandbox.Stream(ctx, sshd, streams)
	// The server's input is closed, since killing the server would also end what the session has left in the background.
	if process != nil && exit.Outcome == "" {
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		_ = process.CloseStdin(grace) // If this fails, the server soon misses its client.
	}
	if err == nil && exit.ExitCode != 0 && len(stderr.kept) > 0 {
		err = errors.New(strings.TrimSpace(string(stderr.kept)))
	}
	// ssh ends its ProxyCommand with a signal.
	return unlessInterrupted(ctx, err)
}

// limitedWriter keeps only the beginning of what is written to it.
type limitedWriter struct{ kept []byte }

func (l *limitedWriter) Write(data []byte) (int, error) {
	const limit = 2000
	l.kept = append(l.kept, data[:min(len(data), limit-len(l.kept))]...)
	return len(data), nil
}
