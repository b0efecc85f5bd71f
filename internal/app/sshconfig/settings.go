// Package sshconfig keeps what a user's OpenSSH gives to every host from reaching sandboxes.
//
// ssh takes the first value that it reads for most settings, and adds up forwardings and variables.
// So an entry protects nothing unless it comes first, and only `ssh -G` can tell what a file means.
package sshconfig

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// Suffix ends the host name of a sandbox.
const Suffix = ".ramet"

// settings are the values of each keyword, as `ssh -G` prints them.
type settings map[string][]string

// evaluate reads a file, or with none the usual ones. It connects to nothing. Without ssh there are no settings.
func evaluate(ctx context.Context, file, host string) (settings, error) {
	args := []string{"-G", "-T", "-o", "CanonicalizeHostname=no"}
	if file != "" {
		args = append(args, "-F", file)
	}
	var complaints bytes.Buffer
	command := exec.CommandContext(ctx, "ssh", append(args, "--", host)...)
	command.Stderr = &complaints
	printed, err := command.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return settings{}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %.500s", ErrUnreadable, cmp.Or(strings.TrimSpace(complaints.String()), err.Error()))
	}
	found := settings{}
	for line := range strings.Lines(string(printed)) {
		keyword, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		found[keyword] = append(found[keyword], value)
	}
	return found, nil
}

// ErrUnreadable says that ssh does not take a text for its configuration.
var ErrUnreadable = errors.New("ssh cannot read its configuration")

// withFile lends a private file that holds a text.
func withFile(text string, use func(file string) error) error {
	file, err := os.CreateTemp("", "ramet-ssh-config-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // It is only a copy.
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return use(file.Name())
}

// exposing are the settings with which a host gets something of the user's.
var exposing = []string{
	"ForwardAgent", "ForwardX11", "GSSAPIDelegateCredentials", "Tunnel", "PermitLocalCommand",
	"RemoteForward", "LocalForward", "DynamicForward", "SendEnv", "SetEnv",
}

// harmless matches the variables that systems send by default, which only describe a locale or a terminal.
var harmless = regexp.MustCompile(`^(LANG|LANGUAGE|LC_[A-Z_*]+|XMODIFIERS|TERM|TERM_PROGRAM(_VERSION)?|COLORTERM|NO_COLOR|TZ|GIT_PROTOCOL)(=|$)`)

// exposed returns the values with which a setting gives something away.
func (s settings) exposed(keyword string) []string {
	return slices.DeleteFunc(slices.Clone(s[strings.ToLower(keyword)]), func(value string) bool {
		if strings.HasSuffix(keyword, "Env") {
			return harmless.MatchString(value)
		}
		return value == "no" || value == "false"
	})
}

// unnamed returns a host name that begins like a sandbox's, and that no file can name in full.
func unnamed(sandbox string) string { return sandbox + "-" + strings.ToLower(rand.Text()) }

// Check fails if a sandbox would get something that is given to hosts in general. An empty file stands for the usual ones.
func Check(ctx context.Context, file, sandbox string) error {
	name := unnamed(sandbox)
	ours, err := evaluate(ctx, file, name+Suffix)
	if err != nil || !slices.ContainsFunc(ours["proxycommand"], isOurProxy) {
		return err // Without the entry, this is not the configuration in use.
	}
	if !slices.ContainsFunc(exposing, func(keyword string) bool { return len(ours.exposed(keyword)) > 0 }) {
		return nil
	}
	general, err := evaluate(ctx, file, name+".invalid")
	if err != nil {
		return err
	}
	var leaks []string
	for _, keyword := range exposing {
		isGeneral := func(value string) bool { return slices.Contains(general.exposed(keyword), value) }
		if slices.ContainsFunc(ours.exposed(keyword), isGeneral) {
			leaks = append(leaks, keyword)
		}
	}
	if len(leaks) == 0 {
		return nil
	}
	return fmt.Errorf("ssh's configuration has %s for all hosts, and that would reach the sandbox; "+
		"run `ramet ssh-config --install`, or add !*%s to that Host line, or use `ramet ssh`", strings.Join(leaks, ", "), Suffix)
}

func isOurProxy(command string) bool { return strings.Contains(command, " ssh-proxy ") }

// FileOf returns the file that ssh's arguments name with -F, or nothing.
func FileOf(args []string) (file string) {
	const withValue = "BbcDEeFIiJLlmOoPpQRSWw"
	seenHost := false
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if !strings.HasPrefix(args[i], "-") {
			if seenHost {
				break // The command begins.
			}
			seenHost = true
			continue
		}
		at := strings.IndexAny(args[i], withValue)
		if at < 0 {
			continue
		}
		option, value := args[i][at], args[i][at+1:]
		if value == "" && i+1 < len(args) {
			i++
			value = args[i]
		}
		if option == 'F' {
			file = value
		}
	}
	return file
}
