package diskusage

import (
	"context"
	"slices"
	"time"
)

// PruneOptions say what a prune frees.
type PruneOptions struct {
	Project string
	// UnusedFor spares the images and layers that have been used since.
	UnusedFor time.Duration
	DryRun    bool
}

// Freed is what a prune has freed of one kind.
type Freed struct {
	Kind  Kind
	Count int
	Bytes int64
}

// Pruned says what a prune has freed, or would free.
type Pruned struct {
	// Freed leaves out the kinds of which nothing went.
	Freed []Freed
	// Items has the largest first.
	Items []Item
}

// add takes the parts of a report that are reclaimable.
func (p *Pruned) add(totals []Total, items []Item) {
	for _, total := range totals {
		if total.reclaimableCount > 0 || total.Reclaimable > 0 {
			p.Freed = append(p.Freed, Freed{Kind: total.Kind, Count: total.reclaimableCount, Bytes: total.Reclaimable})
		}
	}
	p.Items = append(p.Items, slices.DeleteFunc(items, func(item Item) bool { return !item.IsReclaimable })...)
}

// Prune frees what no template, snapshot, sandbox, pull or build needs.
func (s *Service) Prune(ctx context.Context, options PruneOptions) (Pruned, error) {
	done, err := s.awaitTurn(ctx, options.Project)
	if err != nil {
		return Pruned{}, err
	}
	defer done()
	// The steps and fork points of a deleted sandbox would otherwise keep its image for a few seconds more.
	if err := s.config.Engine.Checkpoints.CollectNow(); err != nil {
		return Pruned{}, err
	}
	steps := []func(context.Context, PruneOptions, *Pruned) error{s.pruneImages}
	if options.Project == "" {
		steps = append(steps, s.pruneRuntimes, s.pruneDatabase)
	}
	var pruned Pruned
	for _, step := range steps {
		if err := step(ctx, options, &pruned); err != nil {
			return Pruned{}, err
		}
	}
	sortBySize(pruned.Items)
	return pruned, nil
}

func (s *Service) pruneImages(ctx context.Context, options PruneOptions, pruned *Pruned) error {
	survey, err := s.config.surveyImages(ctx, options.Project, options.UnusedFor)
	if err != nil {
		return err
	}
	if survey.Obstacle != nil {
		return survey.Obstacle
	}
	if !options.DryRun {
		for _, image := range survey.Images {
			if image.IsReclaimable {
				s.config.Engine.Pools.ReleaseImage(s.config.Images.Path(image.Image))
			}
		}
		if err := s.config.Images.Prune(ctx, survey.Survey); err != nil {
			return err
		}
	}
	pruned.add(survey.totals(), survey.items())
	return nil
}

func (s *Service) pruneRuntimes(ctx context.Context, options PruneOptions, pruned *Pruned) error {
	total, items, err := s.config.measureRuntimes(ctx, newDU())
	if err != nil {
		return err
	}
	for i, item := range items {
		if !item.IsReclaimable || options.DryRun {
			continue
		}
		wasRemoved, err := s.config.Backend.RemoveRuntime(item.ID)
		if err != nil {
			return err
		}
		if !wasRemoved {
			items[i].IsReclaimable = false
			total.Reclaimable -= item.OwnBytes
			total.reclaimableCount--
		}
	}
	pruned.add([]Total{total}, items)
	return nil
}

func (s *Service) pruneDatabase(ctx context.Context, options PruneOptions, pruned *Pruned) error {
	bytes := s.config.DB.LongWALBytes()
	if bytes > 0 && !options.DryRun {
		if err := s.config.DB.TruncateWAL(ctx); err != nil {
			return err
		}
		bytes = max(0, bytes-s.config.DB.LongWALBytes())
	}
	pruned.add([]Total{{Kind: Database, Reclaimable: bytes}}, nil)
	return nil
}
