package sandbox

import (
	"context"
	"maps"
	"math/rand/v2"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sys/errdefs"
)

// A sandbox with GPUs boots cold, and its memory is never saved, since a part of its state is in them.

// MaxGPUs bounds one sandbox's.
const MaxGPUs = 64

// driverDir is where a back end puts the driver's files.
const driverDir = "/usr/local/nvidia"

func noMemoryWithGPUs(what, remedy string) error {
	return errdefs.New(errdefs.Conflict, "a sandbox with GPUs has no %s, since its memory cannot be saved; %s", what, remedy)
}

var errStaysWithGPUs = noMemoryWithGPUs("way to move", "pause it with files_only, and it resumes on another node")

func (r *CreateRequest) checkGPUs(limits Limits) error {
	switch {
	case r.GPUs == 0:
		return nil
	case r.Isolation != GVisor:
		return errdefs.Field("gpus", "need the isolation %s", GVisor)
	case r.History != nil:
		return errdefs.Field("history", "does not go with gpus, since a step has the sandbox's memory")
	case r.GPUs > 0 && limits.GPUs == 0:
		return errdefs.Field("gpus", "this server has none: %s", limits.NoGPUs)
	}
	return within("gpus", r.GPUs, 0, limits.GPUs)
}

// withDriver returns defaults under which commands find the driver's libraries and programs.
func withDriver(d guest.Defaults) guest.Defaults {
	env := map[string]string{"PATH": guest.DefaultPath}
	maps.Copy(env, d.Env)
	for name, dir := range map[string]string{"PATH": driverDir + "/bin", "LD_LIBRARY_PATH": driverDir + "/lib64"} {
		env[name] = strings.TrimPrefix(env[name]+":"+dir, ":")
	}
	d.Env = env
	return d
}

// bootCold returns a machine that has shaken hands, with no snapshot.
func (ms *machines) bootCold(ctx context.Context, b TemplateSpec, shape Resources) (*vessel, error) {
	ctx, cancel := context.WithTimeout(ctx, ms.startTimeout())
	defer cancel()
	machine, err := ms.backend.Boot(ctx, ms.newID(), b.Image, shape)
	if err != nil {
		return nil, err
	}
	return ms.greet(ctx, machine, func(agent *client.Client) error {
		setup := setupFor(shape, b.Defaults)
		setup.Preload = b.preload
		if err := agent.Prepare(ctx, setup); err != nil {
			return err
		}
		return agent.Identify(ctx, guest.Identity{Hostname: machine.ID(), BootID: newBootID(), Seed: rand.Uint64()})
	})
}

// startUpCold runs what a template's snapshot would have had running. It deletes a sandbox that does not become ready.
func (m *Manager) startUpCold(ctx context.Context, in *instance, record Record, startup Startup) error {
	if record.GPUs == 0 || startup == (Startup{}) {
		return nil
	}
	err := startup.run(ctx, in.agent)
	if err != nil {
		m.deleteAll([]Record{record})
	}
	return err
}
