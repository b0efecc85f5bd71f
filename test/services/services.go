// Package services runs the real PostgreSQL and SeaweedFS that `make test-tools` installs, for tests.
package services

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Service is a server that a test can kill, and start again on its data.
type Service struct {
	t testing.TB
	// Within runs the function that starts it, as in a network namespace.
	within  func(func() error) error
	command func() *exec.Cmd
	ready   func(context.Context) error
	running *exec.Cmd
	// URL is the database's, or the store's endpoint.
	URL string
}

// Here is a within for the test's own namespace.
func Here(start func() error) error { return start() }

// tool looks upward from the test's own folder, since a build with -trimpath knows no source path.
func tool(path string) string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, ".build/tools", path)
}

func (s *Service) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// dataDir is not in /tmp, which may be in memory.
func (s *Service) dataDir() string {
	dir, err := os.MkdirTemp("/var/tmp", "ramet-service-")
	s.must(err)
	s.t.Cleanup(func() {
		s.Kill()
		s.must(os.RemoveAll(dir))
	})
	return dir
}

// Start does not wait until it answers.
func (s *Service) Start() {
	s.t.Helper()
	s.running = s.command()
	s.must(s.within(s.running.Start))
}

// Await returns once it answers.
func (s *Service) Await() {
	s.t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		err := s.ready(ctx)
		if cancel(); err == nil || time.Now().After(deadline) {
			s.must(err)
			return
		}
	}
}

// Kill ends all of its processes at once, as a crash would.
func (s *Service) Kill() {
	if s.running != nil {
		_, _ = s.running.Process.Kill(), s.running.Wait() // It reports the signal.
		s.running = nil
	}
}

// Signal sends one to its first process.
func (s *Service) Signal(signal syscall.Signal) { s.must(s.running.Process.Signal(signal)) }

// Postgres starts one on an address, or with none on a socket in its directory.
func Postgres(t testing.TB, address string, within func(func() error) error) *Service {
	const nobody = 65534 // It refuses root.
	s := &Service{t: t, within: within}
	dir := s.dataDir()
	s.must(os.Chown(dir, nobody, nobody))
	command := func(program string, arguments ...string) *exec.Cmd {
		c := exec.Command(tool("postgresql/bin/"+program), append(arguments, "-D", dir)...)
		// Its children end with it, and so does its shared memory.
		c.Dir, c.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC}
		return c
	}
	if output, err := command("initdb", "--no-sync", "--auth=trust", "--username=ramet", "--encoding=UTF8", "--locale-provider=icu", "--icu-locale=en").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	s.must(os.WriteFile(dir+"/pg_hba.conf", []byte("local all all trust\nhost all all all trust\n"), 0o600))
	s.URL = "postgres://ramet@" + address + "/postgres?sslmode=disable"
	if address == "" {
		s.URL += "&host=" + dir
	}
	s.command = func() *exec.Cmd {
		return command("postgres", "-h", address, "-k", dir, "-c", "dynamic_shared_memory_type=mmap", "-c", "logging_collector=on")
	}
	s.ready = func(ctx context.Context) error {
		conn, err := pgx.Connect(ctx, s.URL)
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	}
	s.Start()
	return s
}

// The bucket that S3 makes, and its keys.
const (
	Bucket    = "sandboxes"
	AccessKey = "test"
	SecretKey = "not-a-real-secret"
)

// S3 starts SeaweedFS on an address.
func S3(t testing.TB, address string, within func(func() error) error) *Service {
	s := &Service{t: t, within: within, URL: "http://" + address + ":18333"}
	dir := s.dataDir()
	s.command = func() *exec.Cmd {
		// Its parts talk through sockets in /tmp, which another would take over.
		weed := exec.Command("unshare", "--mount", "sh", "-c", `exec 3<"$0" && mount -t tmpfs tmp /tmp && exec /dev/fd/3 "$@"`, tool("seaweedfs/bin/weed"), "server", "-ip="+address, "-dir=.", "-master.telemetry=false",
			"-master.volumeSizeLimitMB=1024", "-master.raftHashicorp", "-master.electionTimeout=1s", "-volume.max=20", "-s3", "-s3.port=18333")
		weed.Dir, weed.Env = dir, append(os.Environ(), "AWS_ACCESS_KEY_ID="+AccessKey, "AWS_SECRET_ACCESS_KEY="+SecretKey)
		return weed
	}
	s.ready = func(ctx context.Context) error {
		return s.WithClient(func(client *minio.Client) error {
			_ = client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}) // It may be there.
			_, err := client.PutObject(ctx, Bucket, "ready", strings.NewReader(strings.Repeat("yes", 4096)), 3*4096, minio.PutObjectOptions{})
			return err
		})
	}
	s.Start()
	return s
}

// WithClient runs something with a client of SeaweedFS.
func (s *Service) WithClient(use func(*minio.Client) error) error {
	transport := new(http.Transport)
	defer transport.CloseIdleConnections()
	client, err := minio.New(strings.TrimPrefix(s.URL, "http://"), &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Transport: transport, MaxRetries: 1})
	if err != nil {
		return err
	}
	return use(client)
}
