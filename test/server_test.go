package test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"ramet/internal/app/server"
	"ramet/internal/sandbox"
	ramet "ramet/sdk/go"
	"ramet/test/services"
)

// testServer is a server with a data directory of its own. When its test ends,
// its sandboxes are deleted, it is stopped, and nothing of it may be left.
type testServer struct {
	*ramet.Client
	t       *testing.T
	dataDir string
	url     string
	log     *syncBuffer
	// stop ends the server gracefully, and is nil while it is down.
	stop    func() error
	process *exec.Cmd
	env     []string
	// user, if set, is whose its process is.
	user *syscall.Credential
	// within, if set, is where its process starts.
	within func(func() error) error
	// behind is set if it is a node whose callers all come through another.
	behind *front
}

func newTestServer(t *testing.T) *testServer {
	t.Helper()
	before := takeInventory()
	dataDir, err := os.MkdirTemp("/var/tmp", "ramet-test-") // Not /tmp, which may be in memory.
	must(t, err)
	s := &testServer{t: t, dataDir: dataDir, log: new(syncBuffer)}
	t.Cleanup(func() {
		s.shutDown()
		if strings.Contains(s.log.String(), "the gateway has ended") && !strings.Contains(s.log.String(), "signal: killed") {
			t.Error("the gateway crashed")
		}
		if t.Failed() {
			t.Logf("the server's log:\n%s", s.log)
		}
		before.checkNothingLeft(t, dataDir)
		must(t, os.RemoveAll(dataDir))
	})
	return s
}

func (s *testServer) deleteSandboxes() {
	ctx := context.Background()
	all, err := s.List(ctx, ramet.AnyState)
	if err != nil {
		s.t.Error(err)
	}
	for _, sandbox := range all {
		if sandbox.State == ramet.Ended {
			continue
		}
		if err := sandbox.Delete(ctx); err != nil && !ramet.Is(err, ramet.NotFound) {
			s.t.Error(err)
		}
	}
}

// deleteArtifacts also gives the server time to remove the expired ones, which no list has.
func (s *testServer) deleteArtifacts() error {
	ctx := context.Background()
	artifacts, err := s.Artifacts(ctx, "")
	for _, artifact := range artifacts {
		if failure := s.DeleteArtifact(ctx, artifact.ID); !ramet.Is(failure, ramet.NotFound) {
			err = errors.Join(err, failure)
		}
	}
	for deadline := time.Now().Add(patience / 4); len(glob(s.dataDir+"/artifacts/*")) > 0 && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
	}
	return err
}

func (s *testServer) shutDown() {
	if s.stop == nil && s.process != nil {
		s.startProcess()
	}
	if s.stop == nil {
		return
	}
	ctx := context.Background()
	s.deleteSandboxes()
	snapshots, err := s.ListSnapshots(ctx)
	for _, snapshot := range snapshots {
		err = errors.Join(err, s.DeleteSnapshot(ctx, snapshot.ID))
	}
	volumes, volumesErr := s.Volumes(ctx)
	for _, volume := range volumes {
		if !volume.Host {
			err = errors.Join(err, s.DeleteVolume(ctx, volume.Name, false))
		}
	}
	if err := errors.Join(err, volumesErr, s.deleteArtifacts()); err != nil {
		s.t.Error(err)
	}
	s.Close()
	s.stopNow()
}

func (s *testServer) stopNow() {
	if err := s.stop(); err != nil {
		s.t.Errorf("the server stopped with: %v", err)
	}
	s.stop, s.process = nil, nil
}

// startServer runs a server inside the test, where the race detector and the goroutine check see it.
func startServer(t *testing.T, adjust ...func(*server.Options)) *testServer {
	t.Helper()
	s := newServerUnderTest(t)
	options := server.Options{
		DataDir: s.dataDir, Listen: "127.0.0.1:0", AdminKey: adminKey, PoolSize: 1, SilenceLimit: patience,
		MicroVMAccel: accel,
		Limits:       sandbox.Limits{Isolation: isolation, QueueTimeout: patience, MemoryMiB: 4096}, Log: slog.New(slog.NewTextHandler(s.log, nil)),
	}
	for _, f := range adjust {
		f(&options)
	}
	s.behind.adjust(&options)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- server.Run(ctx, options) }()
	s.stop = func() error {
		cancel()
		return <-ended
	}
	s.awaitReady(0, ended)
	return s
}

// startServerProcess runs the real binary, which a test can kill.
func startServerProcess(t *testing.T, flags ...string) *testServer {
	t.Helper()
	s := newServerUnderTest(t)
	s.startProcess(flags...)
	return s
}

// startProcess starts the server, or starts it again on the same address.
func (s *testServer) startProcess(flags ...string) {
	s.t.Helper()
	s.startBinary(binary, flags...)
}

func (s *testServer) startBinary(program string, flags ...string) {
	s.t.Helper()
	listen := "127.0.0.1:0"
	if s.url != "" && s.behind == nil {
		listen = strings.TrimPrefix(s.url, "http://")
	}
	process := exec.Command(program, append([]string{
		"serve", "--data", s.dataDir, "--listen", listen, "--pool", "1", "--memory-mib", "4096", "--silence-limit", patience.String(),
		"--isolation", isolation, "--microvm-accel", accel,
	}, s.behind.flags(flags)...)...)
	process.Env, process.Stderr = slices.Concat(os.Environ(), []string{"RAMET_API_KEY=" + adminKey}, s.env), s.log
	process.SysProcAttr = &syscall.SysProcAttr{Credential: s.user}
	logged := len(s.log.String())
	if s.within == nil {
		s.within = services.Here
	}
	must(s.t, s.within(process.Start))
	ended := make(chan error, 1)
	go func() { ended <- process.Wait() }()
	s.process, s.stop = process, func() error {
		_ = process.Process.Signal(syscall.SIGTERM)
		return <-ended
	}
	s.awaitReady(logged, ended)
}

func (s *testServer) kill() {
	s.t.Helper()
	must(s.t, s.process.Process.Kill())
	_ = s.stop()
	s.stop = nil
}

var listening = regexp.MustCompile(`listening on (https?://[^\s"]+:[0-9]+)`)

func (s *testServer) awaitReady(logged int, ended <-chan error) {
	s.t.Helper()
	eventually(s.t, "the server is ready", func() bool {
		select {
		case err := <-ended:
			s.stop, s.process = nil, nil
			s.t.Fatalf("the server ended: %v", err)
		default:
		}
		match := listening.FindStringSubmatch(s.log.String()[logged:])
		if match != nil && s.Client == nil {
			s.url = strings.Replace(match[1], "[::]", "127.0.0.1", 1)
			if s.behind != nil {
				s.url = s.behind.node.url
			}
			s.Client = s.clientWith(adminKey)
		}
		return match != nil && s.behind.sees(s.log.String()[logged:]) && s.Health(context.Background()) == nil
	})
	if s.behind != nil { // A pause would wait for that, and on a busy host for longer than clients do.
		s.behind.awaitBase(s.t)
	}
}

func (s *testServer) clientWith(key string) *ramet.Client {
	client := ramet.NewClient(ramet.Config{URL: s.url, APIKey: key, RetryFor: patience})
	s.t.Cleanup(client.Close)
	return client
}

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
