package backend

import (
	"io"
	"path/filepath"

	"ramet/internal/sandbox"
	shelf "ramet/internal/storage/snapshot"
	"ramet/internal/sys/safetar"
)

// Needs is what another host must have to load a snapshot. A field is empty if it needs none.
type Needs struct {
	Image, Runtime string
	CPUFeatures    []string
}

// Needs reads a kept snapshot's description.
func (b *SnapshotStore) Needs(name string) (*shelf.Stored, Needs, error) {
	var k kept
	stored, err := b.shelf.Get(name, &k)
	return stored, Needs{k.Image, k.Runtime, k.CPUFeatures}, err
}

// CPUFeatures returns this host's.
func CPUFeatures() []string { return cpuFeatures() }

// Isolations returns those that this host may be able to run. Only a trial shows whether its KVM works.
func (b *Runtime) Isolations() []string {
	if b.checkMicroVMs() != nil || b.vms.runtime.isRefused() {
		return []string{sandbox.GVisor}
	}
	return []string{sandbox.GVisor, sandbox.MicroVM}
}

// PackRuntime writes one as tar.
func (b *SnapshotStore) PackRuntime(id string, w io.Writer) error {
	return safetar.Pack(w, filepath.Join(b.runtime.runtimesDir, id))
}

// AddRuntime unpacks what PackRuntime has written, unless the runtime is here. Its programs run as root, so the source must be trusted.
func (b *SnapshotStore) AddRuntime(id string, open func() (io.Reader, error)) error {
	dir := filepath.Join(b.runtime.runtimesDir, filepath.Base(id))
	err := makeRuntime(dir, func(partial string) error {
		packed, err := open()
		if err != nil {
			return err
		}
		return safetar.Unpack(packed, partial)
	})
	if err == nil {
		b.runtime.launcherAt(dir)
	}
	return err
}
