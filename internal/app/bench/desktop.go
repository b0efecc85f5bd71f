package bench

import (
	"errors"
	"strings"
	"time"

	ramet "ramet/sdk/go"
)

// desktop leaves out the first sandbox, which builds the template. The others come faster than its pool refills, and so wait for XFCE to start.
func (r *run) desktop() {
	options := ramet.CreateOptions{Template: "desktop"}
	first, err := r.create(r.client, options)
	if err != nil {
		r.notMeasured("desktop", err)
		return
	}
	_ = r.remove(first) // Its time to live ends it otherwise.
	series := r.series(milliseconds, "desktop: create, to a first screenshot")
	for range r.scaled(20) {
		r.pause(500 * time.Millisecond)
		var sandbox *ramet.Sandbox
		_ = series.time(func() (err error) {
			if sandbox, err = r.create(r.client, options); err != nil {
				return err
			}
			result, err := sandbox.Exec(r.ctx, ramet.Command{Argv: []string{"ramet-desktop", "screenshot"}})
			if err == nil && (result.ExitCode != 0 || !strings.HasPrefix(result.Stdout, "\x89PNG")) {
				err = errors.New("it is no PNG: " + result.Stderr)
			}
			return err
		})
		if sandbox != nil {
			_ = r.remove(sandbox)
		}
	}
}
