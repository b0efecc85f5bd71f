package imagecache

import (
	"context"
	"strings"
	"time"

	"ramet/internal/image/builtin"
	"ramet/internal/sys/errdefs"
)

// CacheMountPrefix begins the key under which a build keeps a cache mount as a step.
const CacheMountPrefix = "mount_"

// Group is a purpose for which files are kept. A file that serves several counts for the first.
type Group uint8

// The groups.
const (
	PulledImages Group = iota
	TemplateImages
	UnnamedImages
	// BuildSteps are the layers that no image has, except for CacheMounts.
	BuildSteps
	CacheMounts
	BuiltInImages
	groupCount
)

// SurveyOptions say what a survey looks at, and what it may take for reclaimable.
type SurveyOptions struct {
	// Project is empty for all projects. Only then are the built-in images surveyed.
	Project    string
	UsedBefore time.Time
	// GroupOf takes the name of a project's image.
	GroupOf func(image string) Group
	// InUse has the images of running sandboxes. Their locks cannot be told from those of idle pools, which a prune releases.
	InUse map[string]bool
}

// Amount is the disk space of a Group.
type Amount struct {
	Count, ReclaimableCount int
	Bytes, ReclaimableBytes int64
}

// SurveyedImage is the disk space of one image.
type SurveyedImage struct {
	Image string
	Group Group
	// OwnBytes is what no other image and no other layer has.
	OwnBytes, SharedBytes int64
	IsReclaimable         bool
	// UsedAt is zero for a built-in image.
	UsedAt time.Time
}

// Survey says what takes the directory's disk space, and what Prune would free.
type Survey struct {
	Groups [groupCount]Amount
	Images []SurveyedImage
	// Obstacle, if it is set, says why no image is reclaimable.
	Obstacle error

	options SurveyOptions
	// reclaimable has the names that Prune removes.
	reclaimable map[string]bool
}

// Survey reads the map of every layer, and changes nothing.
func (c *Cache) Survey(ctx context.Context, options SurveyOptions) (*Survey, error) {
	names, err := c.surveyedNames(options.Project)
	if err != nil {
		return nil, err
	}
	s := &Survey{options: options}
	needOf, err := c.config.Needs(ctx)
	if err != nil {
		c.config.Log.Error("no image can be pruned", "error", err)
		s.Obstacle = errdefs.New(errdefs.Conflict, "no image can be removed while a snapshot's description cannot be read; the server's log names that snapshot")
		needOf = func(string) Need { return NeededHere }
	}
	s.reclaimable = findReclaimable(names, options, needOf)
	return s, c.measure(ctx, s, names)
}

// surveyedNames returns a project's names, or all names with those of the built-in images.
func (c *Cache) surveyedNames(project string) ([]listedName, error) {
	<-c.loaded
	if project != "" {
		return c.inventory.list(builtin.Scope(project)), nil
	}
	onDisk, _, err := c.list()
	if err != nil {
		return nil, err
	}
	names := c.inventory.list("")
	for name, has := range onDisk {
		if builtin.IsBuiltIn(name) {
			bytes := c.read(name, has).bytes
			names = append(names, listedName{name: name, stored: stored{kind: kindImage, bytes: bytes}, isPinned: c.inventory.isPinned(name)})
		}
	}
	return names, nil
}

// findReclaimable returns the names that nothing needs, not even through an image that stays.
func findReclaimable(names []listedName, options SurveyOptions, needOf NeedOf) map[string]bool {
	reclaimable := make(map[string]bool)
	for _, n := range names {
		image := n.name + builtin.Extension
		isNeeded := n.kind == kindImage && (options.InUse[image] || needOf(image) != Unneeded)
		reclaimable[n.name] = !isNeeded && !n.isPinned && !n.usedAt.After(options.UsedBefore)
	}
	// An unreadable image may have any layer of its project, or any built-in image.
	inDoubt := make(map[string]bool)
	for _, n := range names {
		if n.kind != kindImage || reclaimable[n.name] {
			continue
		}
		for _, part := range n.refersTo {
			reclaimable[part] = false
		}
		if n.isUnreadable {
			inDoubt[scopeOf(n.name)] = true
		}
	}
	for _, n := range names {
		isPart := n.kind != kindImage && inDoubt[scopeOf(n.name)]
		if isPart || (builtin.IsBuiltIn(n.name) && len(inDoubt) > 0) {
			reclaimable[n.name] = false
		}
	}
	for _, n := range names {
		if n.kind == kindStep {
			layerGoes, hasLayer := reclaimable[n.refersTo[0]]
			reclaimable[n.name] = layerGoes || (!hasLayer && !builtin.IsBuiltIn(n.refersTo[0]))
		}
	}
	return reclaimable
}

func isCacheMount(step string) bool { return strings.HasPrefix(step, scopeOf(step)+CacheMountPrefix) }
