package contentstore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/image/layerdata"
	"ramet/internal/sys/hostfile"
)

// These files come on top of those in package layerdata.
const (
	tableFile = "table"
	// segmentsFile exists only while the ledger is closed, and only if it was closed in good order.
	segmentsFile = "segments"
	// bootFile names the host's boot in which blocks have been marked as Written.
	bootFile = "boot"
	// draftPrefix begins the names of files that are still being written.
	draftPrefix = "draft-"
)

// removeDraft finds nothing once the draft has been renamed. After any other failure, the next start removes the draft.
func removeDraft(path string) { _ = os.Remove(path) }

// makeFiles makes what a directory lacks of the files that readers open.
func makeFiles(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, layerdata.RequestsFile)); err == nil {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, name := range []string{layerdata.DataFile, layerdata.StatesFile} {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			return err
		}
		_ = file.Close() // Nothing was written.
	}
	if err := forgetUnsynced(dir); err != nil {
		return err
	}
	if err := unix.Mkfifo(filepath.Join(dir, layerdata.RequestsFile), 0o600); err != nil {
		return os.NewSyscallError("mkfifo", err)
	}
	root := filepath.Dir(dir)
	return errors.Join(hostfile.Sync(dir), hostfile.Sync(root), hostfile.Sync(filepath.Dir(root)))
}

// Recover readies all projects' content after a restart. It must come before any layer is read.
func Recover(imagesDir string) error {
	entries, err := os.ReadDir(filepath.Join(imagesDir, layerdata.ContentRoot))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name() == hostfile.LostAndFound || entry.Type().IsRegular() {
			continue
		}
		dir := layerdata.ContentDir(imagesDir, entry.Name())
		if err := recoverDir(dir); err != nil {
			return fmt.Errorf("the content of images in %s: %w", dir, err)
		}
	}
	return nil
}

func recoverDir(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), draftPrefix) {
			continue
		}
		if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	if err := makeFiles(dir); err != nil {
		return err
	}
	return forgetUnsynced(dir)
}

// forgetUnsynced marks as absent the blocks that were only Written when the host went down.
func forgetUnsynced(dir string) error {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Without it, each start counts as a new boot.
	last, _ := os.ReadFile(filepath.Join(dir, bootFile))
	if len(boot) > 0 && bytes.Equal(boot, last) {
		return nil
	}
	states, err := os.OpenFile(filepath.Join(dir, layerdata.StatesFile), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer states.Close()
	if err := replaceWritten(states); err != nil {
		return err
	}
	_ = os.WriteFile(filepath.Join(dir, bootFile), boot, 0o600) // A server starts on a full disk too, and the next start looks again.
	return nil
}

func replaceWritten(states *os.File) error {
	written := []layerdata.State{layerdata.Written}
	absent := []layerdata.State{layerdata.Absent}
	page := make([]layerdata.State, layerdata.BlockSize)
	for offset := int64(0); ; offset += int64(len(page)) {
		n, readErr := states.ReadAt(page, offset)
		if bytes.Contains(page[:n], written) {
			if _, err := states.WriteAt(bytes.ReplaceAll(page[:n], written, absent), offset); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return states.Sync()
		}
		if readErr != nil {
			return readErr
		}
	}
}

func readReferences(mapPath string) ([]layerdata.Reference, error) {
	encoded, err := os.ReadFile(mapPath)
	if err != nil {
		return nil, err
	}
	references, err := layerdata.ParseReferences(encoded)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Base(mapPath), err)
	}
	return references, nil
}

// eachMap is a mapLister.
func (s *Store) eachMap(visit func([]layerdata.Reference) error) (damaged []string, _ error) {
	entries, err := os.ReadDir(s.imagesDir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		layer, isMap := strings.CutSuffix(entry.Name(), layerdata.MapExtension)
		if !isMap || !strings.HasPrefix(layer, s.scope) {
			continue
		}
		references, err := readReferences(s.mapPath(layer))
		if errors.Is(err, layerdata.ErrDamagedMap) {
			damaged = append(damaged, layer)
			continue
		}
		if err != nil {
			return nil, err
		}
		if err := visit(references); err != nil {
			return nil, err
		}
	}
	return damaged, nil
}
