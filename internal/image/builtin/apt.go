package builtin

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// fallbackSuite is built, from Debian's own mirrors, on a host that is not Debian.
const fallbackSuite = "bookworm"

// apt is how the host reaches Debian's packages.
type apt struct {
	suite   string
	sources []string
	options []string
}

func hostApt(ctx context.Context) apt {
	// Either command may be missing, and then the defaults serve.
	targets, _ := exec.CommandContext(ctx, "apt-get", "indextargets", "--format", "$(ORIGIN) $(REPO_URI) $(RELEASE) $(CODENAME)",
		"Identifier: Packages", "Component: main").Output()
	config, _ := exec.CommandContext(ctx, "apt-config", "dump").Output()
	return parseApt(string(targets), string(config))
}

var networkOption = regexp.MustCompile(`(?i)^Acquire::(https?::|Check-|Retries|Force)\S* ".+";$`)

// parseApt keeps Debian's own archives, and those of no third party.
func parseApt(targets, config string) apt {
	var found apt
	for line := range strings.Lines(targets) {
		fields := strings.Fields(line)
		if len(fields) != 4 || fields[0] != "Debian" {
			continue
		}
		suite, pocket, _ := strings.Cut(fields[3], "-")
		if found.suite == "" && pocket == "" {
			found.suite = suite
		}
		source := fmt.Sprintf("deb %s %s main", fields[1], fields[2])
		if suite == found.suite && slices.Contains([]string{"", "updates", "security"}, pocket) && !slices.Contains(found.sources, source) {
			found.sources = append(found.sources, source)
		}
	}
	if found.suite == "" {
		found.suite = fallbackSuite
	}
	for line := range strings.Lines(config) {
		option := strings.TrimSpace(line)
		if networkOption.MatchString(option) {
			found.options = append(found.options, option)
		}
	}
	return found
}

// arguments returns the arguments for a recipe's script.
func (a apt) arguments() []string {
	arguments := []string{a.suite}
	for _, option := range a.options {
		arguments = append(arguments, "--aptopt="+option)
	}
	return append(arguments, a.sources...)
}
