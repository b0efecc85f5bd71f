package fetcher

import (
	"os"
	"path/filepath"
	"sync"

	"ramet/internal/image/layerdata"
	"ramet/internal/storage/chunkstore"
)

// fetcher is the state that all projects share. One goroutine calls its methods.
type fetcher struct {
	imagesDir  string
	sealingKey [32]byte
	downloader *downloader
	queue      *queue
	reports    chan<- Report
	// diskLeft returns how much all projects together may still write.
	diskLeft func() int64

	projects map[string]*project // by scope
	// serving counts the FIFOs that are being read.
	serving sync.WaitGroup
}

func newFetcher(imagesDir string, store chunkstore.ObjectStore, sealingKey [32]byte, reports chan<- Report) *fetcher {
	return &fetcher{
		imagesDir:  imagesDir,
		sealingKey: sealingKey,
		downloader: newDownloader(store),
		queue:      newQueue((*job).run),
		reports:    reports,
		projects:   make(map[string]*project),
	}
}

// serveAll begins to serve each project that has content.
func (f *fetcher) serveAll() error {
	entries, err := os.ReadDir(filepath.Join(f.imagesDir, layerdata.ContentRoot))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		f.take(Notice{Scope: entry.Name() + "-"})
	}
	return nil
}

func (f *fetcher) take(notice Notice) {
	p := f.projects[notice.Scope]
	if p == nil {
		p = newProject(f, notice.Scope)
		f.projects[notice.Scope] = p
	}
	p.floor.Store(notice.Floor)
	if err := p.listen(); err != nil {
		p.reporter.addProblem(err)
	}
	p.reporter.settle(notice.Checked)
	if notice.Image != "" {
		p.reporter.watch(notice.Image)
		go p.prefetch(notice.Prefetch)
	}
}

// awaitLastReader returns once no process has a FIFO open to write. Without a server, no new one can come.
func (f *fetcher) awaitLastReader() {
	for _, p := range f.projects {
		p.stopHoldingOpen()
	}
	f.serving.Wait()
	for _, p := range f.projects {
		p.layers.sync()
	}
}
