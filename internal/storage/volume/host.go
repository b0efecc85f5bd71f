package volume

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"ramet/internal/sandbox"
)

// addHostFolder takes [PROJECT/]NAME=PATH. Without a project, all may read it.
func (s *Service) addHostFolder(setting string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("--host-folder %s: %w", setting, err)
		}
	}()
	name, path, _ := strings.Cut(setting, "=")
	record := Record{ID: sandbox.HostFolderPrefix + name, Name: name, Host: true}
	if project, own, scoped := strings.Cut(name, "/"); scoped {
		record.Project, record.Name = project, own
	}
	if !validName.MatchString(record.Name) || !filepath.IsAbs(path) || strings.HasPrefix(name, "/") {
		return errors.New("it must be NAME=/PATH or PROJECT/NAME=/PATH")
	} else if s.folders[record.ID] != nil {
		return errors.New("the name is given twice")
	} else if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return errors.New("it is not a directory")
	}
	data, dir := filepath.Dir(s.config.Dir)+"/", strings.TrimSuffix(path, "/")+"/"
	if strings.HasPrefix(data, dir) || strings.HasPrefix(dir, data) {
		return errors.New("it would show the data directory")
	}
	record.CreatedAt = info.ModTime().UTC()
	s.add(record, path)
	return nil
}
