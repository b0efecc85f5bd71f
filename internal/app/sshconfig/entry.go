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

// Refusals only state ssh's defaults, against what a file says further down.
var Refusals = []string{"ForwardAgent no", "ForwardX11 no", "Tunnel no", "PermitLocalCommand no"}

// WithEntry returns a configuration in which an entry for sandboxes comes before all that is meant for other hosts too.
// It replaces an earlier one. Entries that name only sandboxes go first, since they ask for something.
func WithEntry(ctx context.Context, text string, options []string) (string, error) {
	var general settings
	err := withFile(text, func(file string) (err error) {
		general, err = evaluate(ctx, file, unnamed("host")+".invalid")
		return err
	})
	if err != nil {
		return "", err
	}
	merged := merge(text, options, general)
	return merged, withFile(merged, func(file string) error { return Check(ctx, file, "sandbox") })
}

func merge(text string, options []string, general settings) string {
	var asking, others []string
	earlier := earlierEntry{options: options, decided: map[string]bool{}}
	for _, b := range blocksOf(text) {
		if b.isOurs() {
			asking = append(asking, earlier.additionsIn(b))
		} else if b.namesOnlySandboxes() {
			asking = append(asking, b.String())
		} else if b.opening == "" && b.hasSettings() {
			others = append(others, "Host *\n"+b.String()) // Otherwise these would become part of the entry.
		} else {
			others = append(others, b.String())
		}
	}
	parts := []string{strings.Join(asking, ""), entry(options, general), strings.Join(others, ""), lastEntry(general)}
	for i := range parts {
		parts[i] = strings.Trim(parts[i], "\r\n")
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n\n") + "\n"
}

func entry(options []string, general settings) string {
	lines := slices.Concat(options, Refusals)
	if general["gssapidelegatecredentials"] != nil { // An ssh that is built without it would complain on each use.
		lines = append(lines, noDelegation)
	}
	// This one is not the rule, since it also clears -L, -R and -D.
	if len(slices.Concat(general.exposed("RemoteForward"), general.exposed("LocalForward"), general.exposed("DynamicForward"))) > 0 {
		lines = append(lines, noForwardings)
	}
	if len(general.exposed("SetEnv")) > 0 {
		lines = append(lines, ownVariable)
	}
	return marker + "ssh takes the first value that it reads. Above this, put only what sandboxes are to get.\n" + hostLine + "\n  " + strings.Join(lines, "\n  ")
}

// lastEntry takes back the variables that are sent to all hosts, which only a later line can do.
func lastEntry(general settings) string {
	patterns := general.exposed("SendEnv")
	if len(patterns) == 0 {
		return ""
	}
	return marker + "this takes back the variables that are sent to all hosts, so it comes last.\n" + hostLine + "\n  SendEnv -" + strings.Join(patterns, " -")
}

// earlierEntry tells what the user has added to one from what was generated.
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
