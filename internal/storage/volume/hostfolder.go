package volume

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"ramet/internal/sandbox"
)

// addHostFolder takes [PROJECT/]NAME=PATH. Without a project, all projects may read the folder.
func (s *Service) addHostFolder(setting string) error {
	record, path, err := s.parseHostFolder(setting)
	if err != nil {
		return fmt.Errorf("--host-folder %s: %w", setting, err)
	}
	s.add(record, path)
	return nil
}

func (s *Service) parseHostFolder(setting string) (record Record, path string, err error) {
	name, path, _ := strings.Cut(setting, "=")
	record = Record{ID: sandbox.HostFolderPrefix + name, Name: name, Host: true}
	if project, own, hasProject := strings.Cut(name, "/"); hasProject {
		record.Project = project
		record.Name = own
	}
	if !validName.MatchString(record.Name) || !filepath.IsAbs(path) || strings.HasPrefix(name, "/") {
		return Record{}, "", errors.New("it must be NAME=/PATH or PROJECT/NAME=/PATH")
	}
	if s.folderByID(record.ID) != nil {
		return Record{}, "", errors.New("the name is given twice")
	}
	path, err = filepath.EvalSymlinks(path)
	if err != nil {
		return Record{}, "", err
	}
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return Record{}, "", errors.New("it is not a directory")
	}
	if overlap(filepath.Dir(s.config.Dir), path) {
		return Record{}, "", errors.New("it would show the data directory")
	}
	record.CreatedAt = info.ModTime().UTC()
	return record, path, nil
}

// overlap reports whether one of two directories is, or lies in, the other.
func overlap(a, b string) bool {
	a = strings.TrimSuffix(a, "/") + "/"
	b = strings.TrimSuffix(b, "/") + "/"
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}
