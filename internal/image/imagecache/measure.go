package imagecache

import (
	"context"

	"ramet/internal/image/builtin"
)

// severalHolders stands in a holder for any but exactly one image.
const severalHolders = -1

// holder sums up all that keeps a file or a content on the disk.
type holder struct {
	// image is an index into the survey's images, or severalHolders.
	image         int32
	group         Group
	isReclaimable bool
}

func (h holder) with(other holder) holder {
	if h.image != other.image {
		h.image = severalHolders
	}
	h.group = min(h.group, other.group)
	h.isReclaimable = h.isReclaimable && other.isReclaimable
	return h
}

// measure fills in a survey's amounts. It takes one project at a time, since it has all of a project's distinct contents in memory.
func (c *Cache) measure(ctx context.Context, s *Survey, names []listedName) error {
	byScope := make(map[string][]listedName)
	for _, n := range names {
		byScope[scopeOf(n.name)] = append(byScope[scopeOf(n.name)], n)
	}
	for scope, names := range byScope {
		m := &measurement{Survey: s, cache: c, names: names, holders: make(map[string]holder), sizes: make(map[string]int64)}
		m.findHolders()
		if err := m.addContent(ctx, scope); err != nil {
			return err
		}
		m.addFiles()
	}
	return nil
}

// measurement adds one scope to a survey.
type measurement struct {
	*Survey
	cache   *Cache
	names   []listedName
	holders map[string]holder
	// sizes has the disk space of each name with its content, whether or not that is shared.
	sizes map[string]int64
}

func (m *measurement) hold(name string, h holder) {
	h.isReclaimable = m.reclaimable[name]
	if earlier, found := m.holders[name]; found {
		h = h.with(earlier)
	}
	m.holders[name] = h
}

func (m *measurement) count(name string, group Group) {
	m.Groups[group].Count++
	if m.reclaimable[name] {
		m.Groups[group].ReclaimableCount++
	}
}

func (m *measurement) findHolders() {
	isMount := make(map[string]bool)
	for _, n := range m.names {
		if n.kind == kindImage {
			m.addImage(n)
		}
		if n.kind == kindStep && isCacheMount(n.name) {
			isMount[n.name] = true
			isMount[n.refersTo[0]] = true
		}
	}
	for _, n := range m.names {
		if _, isHeld := m.holders[n.name]; isHeld {
			continue
		}
		group := BuildSteps
		if isMount[n.name] {
			group = CacheMounts
		} else if n.kind == kindBaseTable {
			group = UnnamedImages
		}
		m.hold(n.name, holder{image: severalHolders, group: group})
		if n.kind == kindLayer {
			m.count(n.name, group)
		}
	}
}

func (m *measurement) addImage(n listedName) {
	image := SurveyedImage{Image: n.name + builtin.Extension, Group: BuiltInImages, IsReclaimable: m.reclaimable[n.name], UsedAt: n.usedAt}
	if !builtin.IsBuiltIn(n.name) {
		image.Group = m.options.GroupOf(image.Image)
	}
	h := holder{image: int32(len(m.Images)), group: image.Group}
	m.Images = append(m.Images, image)
	m.count(n.name, image.Group)
	m.hold(n.name, h)
	for _, part := range n.refersTo {
		m.hold(part, h)
	}
}

func (m *measurement) charge(h holder, bytes int64) {
	m.Groups[h.group].Bytes += bytes
	if h.isReclaimable {
		m.Groups[h.group].ReclaimableBytes += bytes
	}
	if h.image != severalHolders {
		m.Images[h.image].OwnBytes += bytes
	}
}

// heldContent is one distinct content.
type heldContent struct {
	holder
	bytes int64
}

func (m *measurement) addContent(ctx context.Context, scope string) error {
	if scope == "" {
		return nil // A built-in image is one file.
	}
	store := m.cache.contents.of(scope)
	allocation, err := store.Allocation()
	if err != nil {
		return err
	}
	contents := make(map[uint32]heldContent)
	for _, n := range m.names {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if n.kind != kindLayer && n.kind != kindIncomplete {
			continue
		}
		references, err := store.References(n.name)
		if err != nil {
			m.cache.config.Log.Error("a layer's content cannot be measured", "layer", n.name, "error", err)
		}
		for _, reference := range references {
			content := heldContent{holder: m.holders[n.name], bytes: allocation.BytesOf(reference)}
			if earlier, found := contents[reference.Block]; found {
				content.holder = content.with(earlier.holder)
			}
			contents[reference.Block] = content
			m.sizes[n.name] += content.bytes
		}
	}

	// The rest is the store's ledger, and what is still being unpacked. All contents hold it together.
	rest := heldContent{holder: holder{image: severalHolders, group: CacheMounts, isReclaimable: true}, bytes: store.Bytes()}
	for _, content := range contents {
		m.charge(content.holder, content.bytes)
		rest.holder = rest.with(content.holder)
		rest.bytes -= content.bytes
	}
	if len(contents) > 0 && rest.bytes > 0 {
		m.charge(rest.holder, rest.bytes)
	}
	return nil
}

// addFiles follows addContent.
func (m *measurement) addFiles() {
	for _, n := range m.names {
		m.charge(m.holders[n.name], n.bytes)
		m.sizes[n.name] += n.bytes
	}
	for _, n := range m.names {
		if n.kind != kindImage {
			continue
		}
		image := &m.Images[m.holders[n.name].image]
		image.SharedBytes = m.sizes[n.name] - image.OwnBytes
		for _, part := range n.refersTo {
			image.SharedBytes += m.sizes[part]
			if builtin.IsBuiltIn(part) {
				image.SharedBytes += m.cache.sizeOf(builtin.DataFile(part))
			}
		}
	}
}
