package steps

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"io"
	"sync"

	"ramet/internal/guest/executor/plan"
	"ramet/internal/image/build"
)

// embedded has the executor only once make has built it.
//
//go:embed program
var embedded embed.FS

var errNoProgram = errors.New("this binary carries no executor for builds; build it with make")

// programKey is the key under which a project keeps the executor's layer.
var programKey = sync.OnceValues(func() (string, error) {
	sum := sha256.New()
	if err := writeProgramTar(sum); err != nil {
		return "", err
	}
	return build.KeyOf("executor", sum.Sum(nil)), nil
})

// programLayer returns the layer that is the root of every step's sandbox.
func (r *Runner) programLayer(ctx context.Context) (string, error) {
	key, err := programKey()
	if err != nil {
		return "", err
	}
	r.program.Lock()
	defer r.program.Unlock()
	if name, found := r.job.Pins.CachedStep(key); found {
		return name, nil
	}
	name, err := r.job.UnpackOutputOf(ctx, writeProgramTar)
	if err != nil {
		return "", err
	}
	r.job.Pins.CacheStep(key, name)
	return name, nil
}

func writeProgramTar(w io.Writer) error {
	program, err := embedded.Open("program" + plan.Program)
	if err != nil {
		return errNoProgram
	}
	defer program.Close()
	info, err := program.Stat()
	if err != nil {
		return err
	}
	out := tar.NewWriter(w)
	if err := out.WriteHeader(&tar.Header{Name: "." + plan.Program, Mode: 0o755, Size: info.Size()}); err != nil {
		return err
	}
	if _, err := io.Copy(out, program); err != nil {
		return err
	}
	return out.Close()
}
