package sources

import (
	"strings"

	"github.com/moby/buildkit/util/gitutil"
)

// revision is what a source's ref stands for.
type revision struct {
	// id is that of a commit, or of an annotated tag.
	id string
	// ref is whole, as refs/heads/main is. It is empty for a commit without a name.
	ref string
}

// candidateRefs returns the refs that a name may stand for. As in BuildKit, a branch comes before a tag.
func candidateRefs(name string) []string {
	if name == "" || name == "HEAD" {
		return []string{"HEAD"}
	}
	if strings.HasPrefix(name, "refs/") {
		return []string{name}
	}
	return []string{"refs/" + name, "refs/heads/" + name, "refs/tags/" + name}
}

// findRevision reads the output of git ls-remote --symref, and returns the first of the candidates that it lists.
func findRevision(listing string, candidates []string) (_ revision, found bool) {
	ids := make(map[string]string)
	targets := make(map[string]string)
	for line := range strings.Lines(listing) {
		value, ref, _ := strings.Cut(strings.TrimSpace(line), "\t")
		if target, isBranch := strings.CutPrefix(value, "ref: refs/heads/"); isBranch {
			targets[ref] = "refs/heads/" + target
		}
		if gitutil.IsCommitSHA(value) {
			ids[ref] = value
		}
	}
	for _, ref := range candidates {
		id, isListed := ids[ref]
		if !isListed {
			continue
		}
		if ref == "HEAD" {
			return revision{id: id, ref: targets[ref]}, true
		}
		return revision{id: id, ref: ref}, true
	}
	return revision{}, false
}
