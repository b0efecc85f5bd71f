package sshconfig

import (
	"context"
	"slices"
	"strings"
)

const (
	hostLine = "Host *" + Suffix
	// marker begins each comment that is ours.
	marker = "# ramet ssh-config: "

	noDelegation  = "GSSAPIDelegateCredentials no"
	noForwardings = "ClearAllForwardings yes"
	// ownVariable keeps a later SetEnv from being read.
	ownVariable = "SetEnv RAMET_SSH=1"
)

// Options are the lines that any connection to a sandbox needs, besides its ProxyCommand and its IdentityFile.
var Options = []string{
	"IdentitiesOnly yes", "PreferredAuthentications publickey", "StrictHostKeyChecking no", "UpdateHostKeys no", "LogLevel ERROR",
}

// Refusals repeat ssh's defaults, so that a later line in a file cannot change them.
var Refusals = []string{"ForwardAgent no", "ForwardX11 no", "Tunnel no", "PermitLocalCommand no"}

// WithEntry returns a configuration in which an entry for sandboxes comes before all settings that are meant for other hosts too.
// It replaces an earlier entry. Blocks that name only sandboxes go before the entry, since with those the user asks for something.
func WithEntry(ctx context.Context, text string, options []string) (string, error) {
	var general settings
	err := withFile(text, func(file string) (err error) {
		general, err = evaluate(ctx, file, randomHost("host")+".invalid")
		return err
	})
	if err != nil {
		return "", err
	}
	merged := merge(text, options, general)
	err = withFile(merged, func(file string) error { return Check(ctx, file, "sandbox") })
	return merged, err
}

func merge(text string, options []string, general settings) string {
	var forSandboxes, others string
	earlier := earlierEntry{options: options, decided: map[string]bool{}}
	for _, b := range blocksOf(text) {
		switch {
		case b.isOurs():
			forSandboxes += earlier.additionsIn(b)
		case b.namesOnlySandboxes():
			forSandboxes += b.String()
		case b.opening == "" && b.hasSettings():
			others += "Host *\n" + b.String() // Without a Host line these settings would become part of the entry.
		default:
			others += b.String()
		}
	}
	var parts []string
	for _, part := range []string{forSandboxes, entry(options, general), others, lastEntry(general)} {
		part = strings.Trim(part, "\r\n")
		if part != "" {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, "\n\n") + "\n"
}

func entry(options []string, general settings) string {
	lines := slices.Concat(options, Refusals)
	// An ssh that is built without GSSAPI does not know this keyword, and would complain on each use.
	if general["gssapidelegatecredentials"] != nil {
		lines = append(lines, noDelegation)
	}
	// This line is added only where it is needed, since it also clears -L, -R and -D.
	if general.exposesAny("RemoteForward", "LocalForward", "DynamicForward") {
		lines = append(lines, noForwardings)
	}
	if general.exposesAny("SetEnv") {
		lines = append(lines, ownVariable)
	}
	const comment = marker + "ssh takes the first value that it reads. Above this, put only what sandboxes are to get.\n"
	return comment + hostLine + "\n  " + strings.Join(lines, "\n  ")
}

// lastEntry takes back the variables that are sent to all hosts, which only a later line can do.
func lastEntry(general settings) string {
	patterns := general.exposed("SendEnv")
	if len(patterns) == 0 {
		return ""
	}
	return marker + "this takes back the variables that are sent to all hosts, so it comes last.\n" + hostLine + "\n  SendEnv -" + strings.Join(patterns, " -")
}

// earlierEntry tells the lines that the user has added to an entry from the lines that were generated.
type earlierEntry struct {
	options []string
	// decided has the keywords that a generated line has set, so that a later line had no effect.
	decided map[string]bool
}

// additionsIn returns a block without its generated lines, or nothing if no more is left.
func (e earlierEntry) additionsIn(b block) string {
	generated := slices.Concat(e.options, Refusals, []string{noDelegation, noForwardings, ownVariable})
	b.lines = slices.DeleteFunc(b.lines, func(line string) bool {
		line = strings.TrimSpace(line)
		keyword, _ := fieldsOf(line)
		switch {
		case keyword == "identityfile":
			return strings.Contains(line, "/ramet/ssh-key")
		case slices.Contains(generated, line):
			e.decided[keyword] = true
			return true
		}
		return e.decided[keyword] || isOurProxy(line) || strings.HasPrefix(line, marker) || strings.HasPrefix(line, "SendEnv -")
	})
	if strings.TrimSpace(b.String()) == hostLine {
		return ""
	}
	return b.String()
}
