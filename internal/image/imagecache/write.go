package imagecache

import (
	"errors"
	"os"

	"ramet/internal/image/builtin"
	"ramet/internal/sys/hostfile"
)

// tempFile gets its real name only once it is complete and on the disk.
type tempFile struct {
	*os.File
	// forget takes the file out of the inventory.
	forget func()
}

// newTempFile names the file within the project's scope, so that it counts towards the project's share while it grows.
func (p *PinSet) newTempFile() (tempFile, error) {
	file, err := os.CreateTemp(p.cache.config.Dir, p.scoped("*")+partialExtension)
	if err != nil {
		return tempFile{}, err
	}
	return tempFile{File: file, forget: p.cache.inventory.addTempFile(builtin.Scope(p.project), file)}, nil
}

// remove takes away the temporary name. If that fails, the next start removes it.
func (f tempFile) remove() {
	_ = os.Remove(f.Name())
	_ = f.Close()
	f.forget()
}

// publish gives a file its real name. An existing file of that name stays as it is, since sentries may have it open.
func (p *PinSet) publish(file tempFile, name string) error {
	p.mu.Lock()
	p.hasAdded = true
	p.mu.Unlock()
	if err := file.Chmod(0o400); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	err := os.Link(file.Name(), p.cache.Path(name))
	if err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	p.cache.note(withoutExtension(name))
	return hostfile.Sync(p.cache.config.Dir)
}

// writeFile makes a file whole or not at all.
func (p *PinSet) writeFile(name string, fill func(*os.File) error) error {
	file, err := p.newTempFile()
	if err != nil {
		return err
	}
	defer file.remove()
	if err := fill(file.File); err != nil {
		return err
	}
	return p.publish(file, name)
}

func (p *PinSet) writeBytes(name string, content []byte) error {
	return p.writeFile(name, func(file *os.File) error {
		_, err := file.Write(content)
		return err
	})
}
