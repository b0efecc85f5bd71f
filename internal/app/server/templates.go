package server

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"ramet/internal/image/builtin"
	"ramet/internal/sandbox"
	"ramet/internal/sys/hostfile"
)

// interpreterWarmUp is what many first cells do.
const interpreterWarmUp = `
import io, IPython, numpy, pandas
shell = IPython.get_ipython()
frame = pandas.read_csv(io.StringIO("name,value\na,1.5\nb,2"))
for shown in (frame.head(), frame.describe(), frame.groupby("name").sum(), pandas.DataFrame({"n": range(3)}).mean()):
    shell.display_formatter.format(shown)
frame.to_json(orient="split")
shell.run_cell("import os; len(os.sep); del os\n0")
shell.displayhook.flush()
`

// interpreterPreload also runs what the libraries load or compute on first use.
const interpreterPreload = "import PIL.Image, matplotlib.pyplot as pyplot" + interpreterWarmUp + `
frame.plot(title="title").figure.savefig(io.BytesIO())
pyplot.close("all")
`

// fromRecipe tells progress each step of a build, once.
func fromRecipe(ctx context.Context, what string, recipe builtin.Recipe, progress func(step string)) (string, error) {
	last := ""
	return recipe.Image(ctx, func(step string) {
		if step != last {
			last = step
			progress(fmt.Sprintf("building %s: %s", what, step))
		}
	})
}

// dockerStartup keeps the daemon's sockets and locks out of the sandbox's files.
var dockerStartup = sandbox.Startup{
	Command: "sudo sh -c 'mount -t tmpfs -o mode=755 run /run && exec dockerd >/var/log/dockerd.log 2>&1'", ReadyCommand: "docker version", TimeoutMS: 5 * 60 * 1000,
}

var (
	display = map[string]string{"DISPLAY": ":0"}
	// The probe waits until the screen has been drawn.
	desktopStartup = sandbox.Startup{
		ReadyCommand: `ramet-desktop start && [ "$(ramet-desktop screenshot | cksum)" = "$(sleep 1; ramet-desktop screenshot | cksum)" ]`, TimeoutMS: 5 * 60 * 1000,
	}
)

func builtInTemplates(dataDir string, progress func(step string)) map[string]sandbox.Template {
	var installing sync.Mutex
	install := func(name string, recipe builtin.Recipe) func(context.Context) (string, error) {
		return func(ctx context.Context) (string, error) {
			path, err := fromRecipe(ctx, "the "+name+" template", recipe, progress)
			if err == nil {
				installing.Lock() // Some templates share an image.
				path, err = builtin.Install(path, filepath.Join(dataDir, "images"))
				installing.Unlock()
			}
			if err == nil { // Snapshots will depend on its name after a power cut.
				err = errors.Join(hostfile.Sync(filepath.Dir(path)), hostfile.Sync(dataDir))
			}
			if err != nil {
				return "", fmt.Errorf("the %s template: %w", name, err)
			}
			return path, nil
		}
	}
	return map[string]sandbox.Template{
		sandbox.BaseTemplate: {Image: install(sandbox.BaseTemplate, builtin.Base)},
		"code-interpreter":   {Image: install("code-interpreter", builtin.CodeInterpreter), Preload: interpreterPreload, WarmUp: interpreterWarmUp},
		"docker":             {Image: install("docker", builtin.Docker), Isolation: sandbox.MicroVM, Startup: dockerStartup},
		"desktop":            {Image: install("desktop", builtin.Desktop), Env: display, MemoryMiB: 2048, Startup: desktopStartup},
		// E2B's clients start the display themselves, in the size that they want.
		"desktop-e2b": {Image: install("desktop", builtin.Desktop), Env: display, MemoryMiB: 2048},
		// Podflare's programs expect root, and a Python that is up.
		"podflare":       {Image: install(sandbox.BaseTemplate, builtin.Base), Preload: "import base64", User: "root"},
		"python-datasci": {Image: install("code-interpreter", builtin.CodeInterpreter), Preload: interpreterPreload, WarmUp: interpreterWarmUp, User: "root"},
	}
}
