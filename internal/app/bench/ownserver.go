package bench

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layerdata"
	ramet "ramet/sdk/go"
)

// ownServer is a server on this host, for a scenario that needs other flags or a restart.
type ownServer struct {
	dataDir string
	key     string
	flags   []string
	// process and client are nil while the server is stopped.
	process *exec.Cmd
	client  *ramet.Client
}

// newOwnServer returns a server that is ready. The caller closes it.
func newOwnServer(ctx context.Context, flags ...string) (*ownServer, error) {
	dataDir, err := os.MkdirTemp("/var/tmp", "ramet-bench.")
	if err != nil {
		return nil, err
	}
	s := &ownServer{dataDir: dataDir, key: rand.Text() + rand.Text(), flags: flags}
	if err := s.start(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *ownServer) start(ctx context.Context) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	process := exec.Command(program, append([]string{"serve", "--data", s.dataDir, "--listen", "127.0.0.1:0"}, s.flags...)...)
	process.Env = append(os.Environ(), "RAMET_API_KEY="+s.key, "AWS_ACCESS_KEY_ID=bench", "AWS_SECRET_ACCESS_KEY=bench")
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // After an interrupt, the server must still delete its sandboxes.
	log, err := process.StderrPipe()
	if err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return err
	}
	s.process = process
	url, err := awaitReady(log)
	if err != nil {
		return err
	}
	go passOnProblems(log)
	s.client = ramet.NewClient(ramet.Config{URL: url, APIKey: s.key})
	return s.client.Health(ctx)
}

func awaitReady(log io.Reader) (url string, _ error) {
	var lastLine string
	isReady := false
	lines := bufio.NewScanner(log)
	for lines.Scan() {
		lastLine = lines.Text()
		if _, address, found := strings.Cut(lastLine, "listening on "); found {
			url = address
		}
		isReady = isReady || strings.HasSuffix(lastLine, " INFO ready")
		if isReady && url != "" {
			return url, nil
		}
	}
	return "", fmt.Errorf("the benchmark's own server has ended: %s", lastLine)
}

func passOnProblems(log io.Reader) {
	lines := bufio.NewScanner(log)
	for lines.Scan() {
		if !strings.Contains(lines.Text(), " INFO ") {
			fmt.Fprintln(os.Stderr, "the benchmark's own server:", lines.Text())
		}
	}
}

// stop first deletes the sandboxes, which would outlive the server.
func (s *ownServer) stop() error {
	if s.process == nil {
		return nil
	}
	deleteErr := s.deleteSandboxes()
	signalErr := s.process.Process.Signal(syscall.SIGTERM)
	waitErr := s.process.Wait()
	s.process = nil
	s.client = nil
	return errors.Join(deleteErr, signalErr, waitErr)
}

func (s *ownServer) deleteSandboxes() error {
	if s.client == nil {
		return nil
	}
	defer s.client.Close()
	ctx := context.Background()
	sandboxes, err := s.client.List(ctx, ramet.Running)
	if err != nil {
		return err
	}
	return checkAll(sandboxes, func(sandbox *ramet.Sandbox) error { return sandbox.Delete(ctx) })
}

// restartWithoutImages leaves the server with its records, its built-in images, and nothing else of any image.
func (s *ownServer) restartWithoutImages(ctx context.Context) error {
	if err := s.stop(); err != nil {
		return err
	}
	dir := filepath.Join(s.dataDir, "images")
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if builtin.IsBuiltIn(entry.Name()) && entry.Name() != layerdata.ContentRoot {
			continue
		}
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return s.start(ctx)
}

func (s *ownServer) close() {
	_ = s.stop() // Its files go in any case.
	_ = os.RemoveAll(s.dataDir)
}
