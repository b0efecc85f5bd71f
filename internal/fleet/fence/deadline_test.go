package fence

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func openForTest(t *testing.T, name string) *deadlineFile {
	t.Helper()
	file, err := openDeadlineFile(name)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.close() })
	return file
}

func TestServerSharesTheDeadlineWithARunningWatchdog(t *testing.T) {
	name := filepath.Join(t.TempDir(), "fence")
	fence := &Fence{deadline: openForTest(t, name)}
	if fence.deadline.isLocked() {
		t.Fatal("a new file is locked")
	}
	watched := openForTest(t, name)
	if err := watched.lock(); err != nil {
		t.Fatal(err)
	}

	now := Now()
	for _, step := range []struct {
		what        string
		set         func(Moment) error
		until, want time.Duration
	}{
		{"Cap sets the first deadline", fence.Cap, time.Minute, time.Minute},
		{"Cap keeps an earlier deadline", fence.Cap, time.Hour, time.Minute},
		{"Extend puts the deadline off", fence.Extend, time.Hour, time.Hour},
		{"Cap brings the deadline forward", fence.Cap, time.Second, time.Second},
	} {
		if err := step.set(now.Add(step.until)); err != nil {
			t.Fatal(err)
		}
		if got := time.Duration(watched.load() - now); got != step.want {
			t.Errorf("%s: got %v, want %v", step.what, got, step.want)
		}
	}
}

// A watchdog outlives an upgrade of its server, so the file's format is fixed.
func TestDeadlineFileFormat(t *testing.T) {
	write := func(version, deadline uint64) string {
		name := filepath.Join(t.TempDir(), "fence")
		content := binary.NativeEndian.AppendUint64(nil, version)
		content = binary.NativeEndian.AppendUint64(content, deadline)
		if err := os.WriteFile(name, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return name
	}
	if got := openForTest(t, write(1, 12345)).load(); got != 12345 {
		t.Errorf("got the deadline %d, want 12345", got)
	}
	_, err := openDeadlineFile(write(2, 0))
	if err == nil || !strings.Contains(err.Error(), "has format 2") {
		t.Errorf("got %v, want a refusal of the format", err)
	}
}
