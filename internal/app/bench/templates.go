package bench

import (
	"context"
	"time"

	ramet "ramet/sdk/go"
)

// measureTemplates compares a built template with base: first both from their snapshots, and then both from a pool.
func measureTemplates(r *run) {
	const (
		built = "ramet-bench-built"
		plain = "ramet-bench-plain"
	)
	steps := []ramet.BuildStep{{Run: "mkdir app; cd app; seq 5000 | xargs touch"}, {Env: map[string]string{"APP": "1"}}}
	builds := map[string]ramet.BuildOptions{built: {Steps: steps}, plain: {From: "template:base"}}
	for template, options := range builds {
		if _, err := r.client.Build(r.ctx, template, options); err != nil {
			r.series(milliseconds, "template: build").add(0, err)
			return
		}
		defer r.client.DeleteTemplate(context.WithoutCancel(r.ctx), template) //nolint:errcheck // The next run replaces the template.
	}
	rebuilds := r.series(milliseconds, "template: an unchanged rebuild")
	for range r.scaled(10) {
		rebuilds.sample(func() error {
			_, err := r.client.Build(r.ctx, built, builds[built])
			return err
		})
	}
	compareTemplates(r, "no pool", plain, built)
	if _, err := r.client.SetPool(r.ctx, built, 4); err != nil {
		rebuilds.add(0, err)
	}
	r.sleep(r.options.Settle)
	compareTemplates(r, "pooled", "base", built)
}

// compareTemplates has the cycles of two templates take turns.
func compareTemplates(r *run, how, base, built string) {
	const gap = 100 * time.Millisecond
	ofBase := r.cycles("base's files, " + how)
	ofBase.options.Template = base
	ofBuilt := r.cycles("a built template, " + how)
	ofBuilt.options.Template = built
	for i := 0; i < r.scaled(20) && r.ctx.Err() == nil; i++ {
		r.sleep(gap)
		ofBase.once()
		r.sleep(gap)
		ofBuilt.once()
	}
}
