// Package sshconfig owns Ramet's entry in a user's OpenSSH configuration. It keeps what that configuration gives to every host,
// such as the user's agent, from reaching sandboxes.
//
// ssh takes the first value that it reads for most settings, and adds up forwardings and variables.
// So an entry protects nothing unless it comes first, and only `ssh -G` can tell what a file means.
package sshconfig

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// Suffix ends the host name of a sandbox.
const Suffix = ".ramet"

// settings are the values of each keyword, as `ssh -G` prints them.
type settings map[string][]string

// evaluate returns the settings that ssh would use for a host, and connects to nothing. If file is empty, ssh reads its usual files.
// If ssh is not installed, there are no settings.
func evaluate(ctx context.Context, file, host string) (settings, error) {
	args := []string{"-G", "-T", "-o", "CanonicalizeHostname=no"}
	if file != "" {
		args = append(args, "-F", file)
	}
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, "ssh", append(args, "--", host)...)
	command.Stderr = &stderr
	printed, err := command.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return settings{}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %.500s", ErrUnreadable, cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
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

// withFile calls use with a private temporary file that holds a text.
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
