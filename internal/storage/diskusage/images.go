package diskusage

import (
	"context"
	"slices"
	"time"

	"ramet/internal/backend"
	"ramet/internal/image/builtin"
	"ramet/internal/image/imagecache"
)

var kindsOfGroups = map[imagecache.Group]Kind{
	imagecache.PulledImages:   Images,
	imagecache.TemplateImages: Templates,
	imagecache.UnnamedImages:  UnnamedImages,
	imagecache.BuildSteps:     BuildSteps,
	imagecache.CacheMounts:    CacheMounts,
	imagecache.BuiltInImages:  BuiltInImages,
}

// label is what the records say of an image.
type label struct {
	project string
	names   []string
	group   imagecache.Group
}

// imageSurvey is what the image cache has, with the names of its images.
type imageSurvey struct {
	*imagecache.Survey
	labels map[string]label
	// projects has the projects that any record names, by their scopes.
	projects map[string]string
	isOfAll  bool
}

// surveyImages takes nothing for reclaimable that has been used within the last unusedFor.
func (c Config) surveyImages(ctx context.Context, project string, unusedFor time.Duration) (*imageSurvey, error) {
	s := &imageSurvey{labels: make(map[string]label), projects: make(map[string]string), isOfAll: project == ""}
	s.projects[builtin.Scope(project)] = project
	pulled, err := c.DB.Images.AllImages(ctx, project)
	if err != nil {
		return nil, err
	}
	for _, record := range pulled {
		s.addName(record.Image, record.Project, record.Reference, imagecache.PulledImages)
	}
	for _, record := range c.Templates.All(project) {
		s.addName(record.Image, record.Project, record.Name, imagecache.TemplateImages)
	}
	inUse := backend.ImagesOf(c.runningMachines(project))
	for name, image := range builtin.CurrentImages() {
		s.addName(image, "", name, imagecache.BuiltInImages)
		inUse[image] = true
	}
	s.Survey, err = c.Images.Survey(ctx, imagecache.SurveyOptions{
		Project:    project,
		UsedBefore: time.Now().Add(-unusedFor),
		GroupOf:    s.groupOf,
		InUse:      inUse,
	})
	return s, err
}

// addName leaves an image in the group that it has got first.
func (s *imageSurvey) addName(image, project, name string, group imagecache.Group) {
	l, found := s.labels[image]
	if !found {
		l = label{project: project, group: group}
	}
	if builtin.IsBuiltIn(image) && project != "" { // A template that adds nothing has a built-in image.
		l.project = ""
		name = project + "/" + name
	}
	l.names = append(l.names, name)
	s.labels[image] = l
	s.projects[builtin.Scope(project)] = project
}

func (s *imageSurvey) groupOf(image string) imagecache.Group {
	if l, found := s.labels[image]; found {
		return l.group
	}
	return imagecache.UnnamedImages
}

func (s *imageSurvey) totals() (totals []Total) {
	for group, amount := range s.Groups {
		kind := kindsOfGroups[imagecache.Group(group)]
		if kind == BuiltInImages && !s.isOfAll {
			continue
		}
		totals = append(totals, Total{
			Kind:             kind,
			Count:            amount.Count,
			Bytes:            amount.Bytes,
			Reclaimable:      amount.ReclaimableBytes,
			reclaimableCount: amount.ReclaimableCount,
		})
	}
	return totals
}

func (s *imageSurvey) items() (items []Item) {
	for _, image := range s.Images {
		items = append(items, Item{
			Kind:          kindsOfGroups[image.Group],
			ID:            image.Image,
			Project:       s.projects[builtin.ScopeOf(image.Image)],
			Names:         slices.Sorted(slices.Values(s.labels[image.Image].names)),
			OwnBytes:      image.OwnBytes,
			SharedBytes:   image.SharedBytes,
			IsReclaimable: image.IsReclaimable,
			UsedAt:        image.UsedAt,
		})
	}
	return items
}
