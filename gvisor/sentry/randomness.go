package main

import (
	"path"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/loader"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/guest/preload"
)

// preloadReseeding has Python and Node load the library that reseeds them in a copy.
func preloadReseeding(ctx context.Context, args loader.LoadArgs, program *vfs.FileDescription) []string {
	if !preload.IsWantedBy(path.Base(program.MappedName(ctx))) {
		return args.Envv
	}
	// The dynamic loader would complain if the library were out of reach, as it is in a chroot.
	at := &vfs.PathOperation{Root: args.Root, Start: args.Root, Path: fspath.Parse(preload.Library)}
	files := args.Root.Mount().Filesystem().VirtualFilesystem()
	library, err := files.OpenAt(ctx, auth.CredentialsFromContext(ctx), at, &vfs.OpenOptions{Flags: linux.O_RDONLY, FileExec: true})
	if err != nil {
		return args.Envv
	}
	library.DecRef(ctx)
	return preload.ForOneProgram(args.Envv)
}

// wipeAsForked honours MADV_WIPEONFORK in a copy, whose tasks must not have started.
func (s *sentry) wipeAsForked() {
	wiped := make(map[*mm.MemoryManager]bool)
	for _, task := range s.kernel.RootPIDNamespace().Tasks() {
		memory := task.MemoryManager()
		if memory != nil && !wiped[memory] {
			memory.WipeAsForked()
			wiped[memory] = true
		}
	}
}
