package sshconfig

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// exposing are the keywords with which ssh gives a host something of the user's.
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

func (s settings) exposesAny(keywords ...string) bool {
	return slices.ContainsFunc(keywords, func(keyword string) bool { return len(s.exposed(keyword)) > 0 })
}

// randomHost returns a host name that begins with a prefix. Only a pattern can match it, since no file can have named it in full.
func randomHost(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()) }

// Check fails if a sandbox would get something that is given to hosts in general. If file is empty, it checks ssh's usual files.
func Check(ctx context.Context, file, sandbox string) error {
	host := randomHost(sandbox)
	forSandbox, err := evaluate(ctx, file, host+Suffix)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(forSandbox["proxycommand"], isOurProxy) {
		return nil // Without our entry, this is not the configuration in use.
	}
	if !forSandbox.exposesAny(exposing...) {
		return nil
	}
	general, err := evaluate(ctx, file, host+".invalid")
	if err != nil {
		return err
	}
	var leaks []string
	for _, keyword := range exposing {
		isGeneral := func(value string) bool { return slices.Contains(general.exposed(keyword), value) }
		if slices.ContainsFunc(forSandbox.exposed(keyword), isGeneral) {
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
