package builtin

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxAge stands in for the versions on a host whose apt knows nothing of the suite's packages.
	maxAge = 7 * 24 * time.Hour
	// retryAfter keeps a host without a network from trying at each start.
	retryAfter = time.Hour
	originFile = "origin.json"
)

// packageLists is what a host knows, without asking a mirror, of the packages that a build would get.
type packageLists interface {
	// changedAt is quick. It returns zero if the host has no lists.
	changedAt() time.Time
	// versions may take a second. It returns an empty string if the lists are not those of the build's suite.
	versions(ctx context.Context) string
}

// origin lies beside an image that follows the host's packages.
type origin struct {
	// Versions are those that the host knew of at CheckedAt. The image has these, or newer ones.
	Versions  string    `json:"versions,omitempty"`
	CheckedAt time.Time `json:"checked_at"`
	FailedAt  time.Time `json:"failed_at,omitzero"`
}

// origin falls back on the image's own time if nothing was recorded.
func (r Recipe) origin(image string) (o origin) {
	encoded, err := os.ReadFile(filepath.Join(r.cache(), originFile))
	if err == nil && json.Unmarshal(encoded, &o) == nil {
		return o
	}
	if info, err := os.Stat(image); err == nil {
		return origin{CheckedAt: info.ModTime()}
	}
	return origin{}
}

func (r Recipe) record(o origin) {
	encoded, _ := json.Marshal(o)                                          // Plain data always encodes.
	_ = os.WriteFile(filepath.Join(r.cache(), originFile), encoded, 0o600) // Without it, the image's own time counts.
}

// isOutdated uses no network, and runs no program while the host's lists stay as they are.
func (r Recipe) isOutdated(ctx context.Context, image string) bool {
	if r.follows == nil {
		return false
	}
	o := r.origin(image)
	now := time.Now()
	if now.Sub(o.FailedAt) < retryAfter {
		return false
	}
	listsAt := r.follows.changedAt()
	listsAreNewer := listsAt.After(o.CheckedAt)
	if o.Versions != "" && !listsAt.IsZero() && !listsAreNewer {
		return false
	}
	versions := r.follows.versions(ctx)
	if versions == "" {
		return now.Sub(o.CheckedAt) > maxAge
	}
	if listsAreNewer && versions != o.Versions {
		return true
	}
	r.record(origin{Versions: versions, CheckedAt: now})
	return false
}

// renew builds an image in place of the old one, if any, which stays in use if that fails.
// Whoever has used the old one has links of their own to its files.
func (r Recipe) renew(ctx context.Context, old string, progress func(string)) (string, error) {
	wanted := origin{CheckedAt: time.Now(), Versions: r.follows.versions(ctx)}
	built, err := r.buildIntoCache(ctx, progress)
	if err != nil && old != "" && ctx.Err() == nil {
		progress("it could not be renewed, so the old one stays in use: " + err.Error())
		failed := r.origin(old)
		failed.FailedAt = time.Now()
		r.record(failed)
		return old, nil
	}
	if err != nil {
		return "", err
	}
	all, _ := filepath.Glob(filepath.Join(r.cache(), "*"+r.extension)) // It fails only for a bad pattern.
	for _, other := range all {
		if other != built {
			err = errors.Join(err, r.remove(other))
		}
	}
	if err != nil {
		return "", err
	}
	r.record(wanted)
	return built, nil
}

// remove takes the name away first, so that a crash cannot leave half an image under it.
func (r Recipe) remove(image string) error {
	aside := filepath.Join(r.cache(), workDir)
	if err := os.Rename(image, aside); err != nil {
		return err
	}
	return removeWork(aside)
}

// aptLists implements packageLists for the packages of Debian 12 that it names.
type aptLists []string

func (aptLists) changedAt() (latest time.Time) {
	lists, _ := filepath.Glob("/var/lib/apt/lists/*_Packages*") // The pattern is good.
	for _, name := range lists {
		var stat unix.Stat_t
		if unix.Stat(name, &stat) != nil {
			continue
		}
		// The time of modification is the mirror's, and can lie before the last check.
		if arrived := time.Unix(stat.Ctim.Unix()); arrived.After(latest) {
			latest = arrived
		}
	}
	return latest
}

func (packages aptLists) versions(ctx context.Context) string {
	if hostApt(ctx).hostSuite != debian12 {
		return ""
	}
	shown, _ := exec.CommandContext(ctx, "apt-cache", slices.Concat([]string{"show", "--no-all-versions"}, packages)...).Output() // After a failure, no version is known.
	return parseVersions(string(shown))
}

func parseVersions(shown string) string {
	var name string
	var versions []string
	for line := range strings.Lines(shown) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		switch key {
		case "Package":
			name = value
		case "Version":
			versions = append(versions, name+"="+value)
		}
	}
	slices.Sort(versions)
	return strings.Join(versions, " ")
}
