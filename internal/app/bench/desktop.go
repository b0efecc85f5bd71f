package bench

import (
	"errors"
	"strings"
	"time"

	ramet "ramet/sdk/go"
)

// measureDesktop leaves out the first sandbox, which builds the template. The others come faster than the pool refills, and so wait for XFCE to start.
func measureDesktop(r *run) {
	options := ramet.CreateOptions{Template: "desktop"}
	first, err := r.create(r.client, options)
	if err != nil {
		r.notMeasured("desktop", err)
		return
	}
	r.discard(first)
	series := r.series(milliseconds, "desktop: create, to a first screenshot")
	for range r.scaled(20) {
		r.sleep(500 * time.Millisecond)
		made := r.sampleFirstUse(series, options, func(sandbox *ramet.Sandbox) error { return takeScreenshot(r, sandbox) })
		r.discard(made...)
	}
}

func takeScreenshot(r *run, sandbox *ramet.Sandbox) error {
	result, err := sandbox.Exec(r.ctx, ramet.Command{Argv: []string{"ramet-desktop", "screenshot"}})
	if err != nil {
		return err
	}
	if result.ExitCode != 0 || !strings.HasPrefix(result.Stdout, "\x89PNG") {
		return errors.New("it is no PNG: " + result.Stderr)
	}
	return nil
}
