package builtin

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
)

// The suites that the recipes use.
const (
	debian12 = "bookworm"
	debian13 = "trixie"
)

// pockets are the parts of a suite, by what each adds to the suite's name.
var pockets = []string{"", "-updates", "-security"}

// publicMirrors has Debian's own mirror for each pocket.
var publicMirrors = map[string]string{
	"":          "http://deb.debian.org/debian/",
	"-updates":  "http://deb.debian.org/debian/",
	"-security": "http://deb.debian.org/debian-security/",
}

// apt is how the host reaches Debian's packages.
type apt struct {
	// hostSuite is empty on a host that is not Debian.
	hostSuite string
	// mirrors has the host's mirror for each pocket that it uses.
	mirrors map[string]string
	options []string
}

func hostApt(ctx context.Context) apt {
	// Either command may be missing, and then the defaults serve.
	targets, _ := exec.CommandContext(ctx, "apt-get", "indextargets", "--format", "$(ORIGIN) $(REPO_URI) $(CODENAME)",
		"Identifier: Packages", "Component: main").Output()
	config, _ := exec.CommandContext(ctx, "apt-config", "dump").Output()
	return parseApt(string(targets), string(config))
}

var networkOption = regexp.MustCompile(`(?i)^Acquire::(https?::|Check-|Retries|Force)\S* ".+";$`)

// parseApt keeps Debian's own archives, and those of no third party.
func parseApt(targets, config string) apt {
	found := apt{mirrors: make(map[string]string)}
	for line := range strings.Lines(targets) {
		fields := strings.Fields(line)
		if len(fields) == 3 && fields[0] == "Debian" {
			found.addSource(resolveMirror(fields[1]), fields[2])
		}
	}
	for line := range strings.Lines(config) {
		option := strings.TrimSpace(line)
		if networkOption.MatchString(option) {
			found.options = append(found.options, option)
		}
	}
	return found
}

// addSource keeps the first mirror of each pocket.
func (a *apt) addSource(mirror, codename string) {
	if mirror == "" {
		return
	}
	suite, _, _ := strings.Cut(codename, "-")
	pocket := strings.TrimPrefix(codename, suite)
	if a.mirrors[pocket] != "" {
		return
	}
	a.mirrors[pocket] = mirror
	if pocket == "" {
		a.hostSuite = suite
	}
}

// resolveMirror returns an address that a sandbox's apt can use too, or an empty string.
// Debian's cloud images name a file on the host that lists their mirrors.
func resolveMirror(address string) string {
	if strings.HasPrefix(address, "cdrom:") {
		return ""
	}
	path, isList := strings.CutPrefix(address, "mirror+file:")
	if !isList {
		return address
	}
	list, _ := os.ReadFile(strings.TrimSuffix(path, "/")) // Without the list, there is no mirror.
	for line := range strings.Lines(string(list)) {
		fields := strings.Fields(line)
		if len(fields) > 0 && !strings.HasPrefix(fields[0], "#") {
			return fields[0]
		}
	}
	return ""
}

// hasPrivateMirror reports whether the host uses a mirror that is not Debian's, in which case it may reach no other.
func (a apt) hasPrivateMirror() bool {
	mirror, err := url.Parse(a.mirrors[""])
	if err != nil {
		return true
	}
	return a.mirrors[""] != "" && !strings.HasSuffix(mirror.Hostname(), ".debian.org")
}

// arguments returns the arguments for a recipe's script: the suite, and then the options and sources for mmdebstrap.
func (a apt) arguments(suite string) []string {
	arguments := []string{suite}
	for _, option := range a.options {
		arguments = append(arguments, "--aptopt="+option)
	}
	for _, pocket := range pockets {
		mirror := a.mirrors[pocket]
		if mirror == "" && !a.hasPrivateMirror() {
			mirror = publicMirrors[pocket]
		}
		if mirror != "" {
			arguments = append(arguments, fmt.Sprintf("deb %s %s%s main", mirror, suite, pocket))
		}
	}
	return arguments
}
