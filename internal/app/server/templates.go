package server

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"

	"ramet/internal/image/builtin"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/sys/hostfile"
)

// interpreterWarmUp does what many first cells do, so that those find it loaded.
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

// desktopStartup waits until the screen has been drawn.
var desktopStartup = sandbox.Startup{
	ReadyCommand: `ramet-desktop start && [ "$(ramet-desktop screenshot | cksum)" = "$(sleep 1; ramet-desktop screenshot | cksum)" ]`,
	TimeoutMS:    5 * 60 * 1000,
}

// builtInTemplates returns the templates that every server has. The image of each is built at its first use.
func builtInTemplates(dataDir string, pins *imagecache.PinSet, progress func(step string)) map[string]sandbox.Template {
	installer := &imageInstaller{dataDir: dataDir, pins: pins, progress: progress}
	base := installer.image(sandbox.BaseTemplate, builtin.Base)
	interpreter := installer.image("code-interpreter", builtin.CodeInterpreter)
	docker := installer.image(sandbox.DockerTemplate, builtin.Docker)
	desktop := installer.image("desktop", builtin.Desktop)
	display := map[string]string{"DISPLAY": ":0"}
	return map[string]sandbox.Template{
		sandbox.BaseTemplate:   {Image: base},
		"code-interpreter":     {Image: interpreter, Preload: interpreterPreload, WarmUp: interpreterWarmUp},
		sandbox.DockerTemplate: {Image: docker, Docker: true},
		"desktop":              {Image: desktop, Env: display, MemoryMiB: 2048, Startup: desktopStartup},
		// E2B's clients start the display themselves, in the size that they want.
		"desktop-e2b": {Image: desktop, Env: display, MemoryMiB: 2048},
		// Podflare's programs expect root, and a Python that is up.
		"podflare":       {Image: base, Preload: "import base64", User: "root"},
		"python-datasci": {Image: interpreter, Preload: interpreterPreload, WarmUp: interpreterWarmUp, User: "root"},
	}
}

// imageInstaller builds the images of built-in templates, and puts them in a data directory.
type imageInstaller struct {
	dataDir string
	// pins keep each image from being pruned for as long as the server runs.
	pins     *imagecache.PinSet
	progress func(step string)
	// mu is held while an image is installed, since some templates share one.
	mu sync.Mutex
}

// image returns the function with which a template gets the path of its image.
func (i *imageInstaller) image(name string, recipe builtin.Recipe) func(context.Context) (string, error) {
	what := "the " + name + " template"
	return func(ctx context.Context) (string, error) {
		path, err := i.buildAndInstall(ctx, what, recipe)
		if err != nil {
			return "", fmt.Errorf("%s: %w", what, err)
		}
		return path, nil
	}
}

func (i *imageInstaller) buildAndInstall(ctx context.Context, what string, recipe builtin.Recipe) (string, error) {
	built, err := buildImage(ctx, what, recipe, i.progress)
	if err != nil {
		return "", err
	}
	i.pins.Use(filepath.Base(built))
	i.mu.Lock()
	path, err := builtin.Install(built, filepath.Join(i.dataDir, "images"))
	i.mu.Unlock()
	if err != nil {
		return "", err
	}
	// Snapshots will depend on the image's name, so the name must survive a power cut.
	if err := hostfile.Sync(filepath.Dir(path)); err != nil {
		return "", err
	}
	return path, hostfile.Sync(i.dataDir)
}

// buildImage returns the path of a recipe's image, and first builds the image if it is not cached. It reports each step once.
func buildImage(ctx context.Context, what string, recipe builtin.Recipe, progress func(step string)) (string, error) {
	var last string
	return recipe.Image(ctx, func(step string) {
		if step == last {
			return
		}
		last = step
		progress(fmt.Sprintf("building %s: %s", what, step))
	})
}
