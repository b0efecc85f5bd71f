package cli

import (
	"context"
	"crypto/ed25519"
	_ "embed" // for the server's script
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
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

// sshIdentity returns the file of this user's key, and first makes one.
func sshIdentity() (path string, _ ssh.PublicKey, err error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return "", nil, err
	}
	path = filepath.Join(home, ".config", "ramet", "ssh-key")
	if _, err = os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		err = makeSSHKey(path)
	}
	if err != nil {
		return "", nil, err
	}
	stored, readErr := os.ReadFile(path)
	signer, err := ssh.ParsePrivateKey(stored)
	if err := errors.Join(readErr, err); err != nil {
		return "", nil, fmt.Errorf("%s: %w; remove it, and another is made", path, err)
	}
	return path, signer.PublicKey(), nil
}

// makeSSHKey leaves one as it is that another process has made meanwhile.
func makeSSHKey(path string) error {
	_, private, _ := ed25519.GenerateKey(nil) // It never fails.
	block, err := ssh.MarshalPrivateKey(private, "")
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	draft := fmt.Sprint(path, ".", os.Getpid())
	defer os.Remove(draft) //nolint:errcheck // It may not be there.
	if err = os.WriteFile(draft, pem.EncodeToMemory(block), 0o600); err == nil {
		err = os.Link(draft, path)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// sshOptions are lines of ssh_config. The flags are for ssh-proxy, each with a space after it.
func (a *app) sshOptions(proxyFlags string) ([]string, error) {
	identity, _, err := sshIdentity()
	program, programErr := os.Executable()
	if err := errors.Join(err, programErr); err != nil {
		return nil, err
	}
	url := a.client.Config().URL
	if strings.ContainsAny(identity+program+url, "\"$`\n") {
		return nil, errors.New("ssh cannot be given a path or a URL with a quote or a dollar sign")
	}
	quoted := func(text string) string { return `"` + strings.ReplaceAll(filepath.ToSlash(text), "%", "%%") + `"` }
	proxy := "ProxyCommand " + quoted(program) + " --url " + quoted(url) + " ssh-proxy " + proxyFlags + "-- %n"
	return append([]string{proxy, "IdentityFile " + quoted(identity), "UserKnownHostsFile " + os.DevNull}, sshconfig.Options...), nil
}

func (a *app) sshCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "ssh [USER@]SANDBOX [SSH'S ARGUMENTS...]", Short: "Connect to a sandbox with OpenSSH", Args: arguments(1, -1), ValidArgsFunction: a.completeSandbox, DisableFlagsInUseLine: true,
	}
	command.Flags().SetInterspersed(false)
	return passingExitCode(command, func(_ context.Context, args []string) error {
		options, err := a.sshOptions("--no-config ")
		if err != nil {
			return err
		} else if !sshTarget.MatchString(args[0]) {
			return fmt.Errorf("%.100q is not a sandbox's id or name", args[0])
		}
		argv := []string{"-F", "none"}
		if !strings.Contains(args[0], "@") {
			options = append(options, "User user")
		}
		if sshconfig.FileOf(args) != "" {
			options = append(options, sshconfig.Refusals...)
		}
		for _, option := range options {
			argv = append(argv, "-o", option)
		}
		client := exec.Command("ssh", append(append(argv, args[0]+sshconfig.Suffix), args[1:]...)...) // It has the terminal, and so the interrupts.
		client.Stdin, client.Stdout, client.Stderr = os.Stdin, os.Stdout, os.Stderr
		if err = client.Run(); client.ProcessState != nil {
			return exitError{code: client.ProcessState.ExitCode() & 0xff}
		}
		return fmt.Errorf("this needs OpenSSH's client: %w", err)
	})
}

func (a *app) sshProxyCommand() *cobra.Command {
	var noConfig bool
	command := &cobra.Command{
		Use: "ssh-proxy HOST", Short: "Be ssh's ProxyCommand", Hidden: true, Args: arguments(1, 1),
		RunE: action(func(ctx context.Context, args []string) error {
			sandbox := strings.TrimSuffix(args[0], sshconfig.Suffix)
			// The sandbox may have replaced its sshd, so only this side can keep a forwarding from it.
			if !noConfig {
				if err := sshconfig.Check(ctx, callersSSHConfig(), sandbox); err != nil {
					return err
				}
			}
			_, key, err := sshIdentity()
			if err != nil {
				return err
			}
			signal.Ignore(os.Interrupt) // That is for ssh.
			ignoreBrokenPipe()
			var process *ramet.Process
			var said strings.Builder
			exit, err := a.client.Sandbox(sandbox).Stream(ctx,
				ramet.Command{Argv: []string{"sh", "-c", sshdScript, "sshd", string(ssh.MarshalAuthorizedKey(key))}, User: "root", Dir: "/"},
				ramet.Streams{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: &limitedWriter{&said}, Started: func(p *ramet.Process) { process = p }})
			if process != nil && exit.Outcome == "" { // To kill it would end what the session has left in the background.
				grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
				defer cancel()
				_ = process.CloseStdin(grace) // Otherwise it soon misses its client.
			}
			if ctx.Err() != nil {
				return nil //nolint:nilerr // That is how ssh ends it.
			} else if err == nil && exit.ExitCode != 0 && said.Len() > 0 {
				return errors.New(strings.TrimSpace(said.String()))
			}
			return err
		}),
	}
	command.Flags().BoolVar(&noConfig, "no-config", false, "ssh reads no configuration")
	return command
}

// limitedWriter keeps only the beginning.
type limitedWriter struct{ *strings.Builder }

func (l *limitedWriter) Write(data []byte) (int, error) {
	l.Builder.Write(data[:min(len(data), max(0, 2000-l.Len()))])
	return len(data), nil
}
