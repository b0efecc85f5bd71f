package server

import (
	"path/filepath"

	"ramet/internal/image/fetcher"
	"ramet/internal/sys/jail"
)

// startFetcher starts the process that loads images on demand, if there is an object store to load them from.
func (s *server) startFetcher() error {
	if s.cluster.images.Access().Location == "" {
		return nil
	}
	dirs, err := s.cgroups.FetcherDirs(fetcher.MemoryBytes)
	if err != nil {
		return err
	}
	place := jail.Place{Root: s.unpackerJail.Root, Cgroup: dirs}
	stop, err := s.images.StartFetcher(place, filepath.Join(s.data.path, "fetcher.log"))
	if err != nil {
		return err
	}
	s.closers.pushFunc(stop)
	return nil
}
