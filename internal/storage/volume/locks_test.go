package volume

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"ramet/internal/sandbox"
	"ramet/internal/storage/volume/calls"
)

// locker is a machine with one lease on the file f, which it remembers as a guest does.
type locker struct {
	*session
	t               *testing.T
	stamp, modified int64
}

// newLockers returns some machines that share a volume.
func newLockers(t *testing.T, machines ...string) (bench, []*locker) {
	b := newBench(t)
	if err := os.WriteFile(b.folder.path+"/f", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	var all []*locker
	for _, machine := range machines {
		c := &session{service: b.service, machine: machine, project: "p", mounts: b.mounts}
		all = append(all, &locker{session: c, t: t})
	}
	return b, all
}

func (l *locker) call(arguments calls.Arguments) calls.Reply {
	return l.handle(&calls.Request{Arguments: arguments, Mount: writable.Key(), Path: "f"})
}

func (l *locker) expect(op calls.Op, mode calls.LockMode, want unix.Errno) {
	l.t.Helper()
	reply := l.call(calls.Arguments{Op: op, Mode: uint32(mode), Length: l.stamp, Modified: l.modified})
	if got := unix.Errno(reply.Errno); got != want {
		l.t.Fatalf("%s has got %q, and not %q", l.machine, got, want)
	}
	if want == 0 && op != calls.Unlock {
		l.stamp = reply.Offset
		l.modified = reply.Modified
	}
}

// copyTo gives another machine this one's memory, as a restore does.
func (l *locker) copyTo(other *locker) {
	other.stamp = l.stamp
	other.modified = l.modified
}

func TestLeasesExcludeEachOther(t *testing.T) {
	_, all := newLockers(t, "a", "b")
	a, b := all[0], all[1]
	a.expect(calls.Lock, calls.Shared, 0)
	b.expect(calls.Lock, calls.Shared, 0)
	a.expect(calls.Relock, calls.Exclusive, unix.EAGAIN)
	b.expect(calls.Unlock, 0, 0)
	a.expect(calls.Relock, calls.Exclusive, 0)
	a.expect(calls.Relock, calls.Shared, 0)
	b.expect(calls.Lock, calls.Shared, unix.EAGAIN)
	if reply := b.call(calls.Arguments{Op: calls.TestLock, Mode: uint32(calls.Shared)}); calls.LockMode(reply.Offset) != calls.Exclusive {
		t.Fatalf("%+v", reply)
	}
	a.expect(calls.Lock, 3, unix.EINVAL)
}

func TestALeaseComesBackOnlyIfNobodyHasHadTheFile(t *testing.T) {
	volume, all := newLockers(t, "parent", "fork", "resumed", "twin", "late")
	parent, fork, resumed, twin, late := all[0], all[1], all[2], all[3], all[4]
	parent.expect(calls.Lock, calls.Exclusive, 0)
	parent.copyTo(fork)
	parent.copyTo(resumed)
	parent.copyTo(twin)
	fork.expect(calls.Relock, calls.Exclusive, unix.ESTALE)

	volume.service.Disconnect(parent.machine)
	resumed.expect(calls.Relock, calls.Exclusive, 0)
	volume.service.Disconnect(resumed.machine)
	twin.expect(calls.Relock, calls.Exclusive, unix.ESTALE)

	resumed.copyTo(late)
	twin.call(calls.Arguments{Op: calls.Change, Changes: calls.SetModified, Modified: 1})
	late.expect(calls.Relock, calls.Exclusive, unix.ESTALE)
}

func TestLeasesOutlastTheServerButNotTheirMachinesOrMounts(t *testing.T) {
	volume, all := newLockers(t, "a", "b")
	a, b, s := all[0], all[1], volume.service
	a.expect(calls.Lock, calls.Shared, 0)
	a.expect(calls.Relock, calls.Exclusive, 0)
	var err error
	if s.leases, err = loadLeases(s.leases.dir); err != nil {
		t.Fatal(err)
	}
	s.ReleaseAbandoned(func(string) bool { return true })
	b.expect(calls.Lock, calls.Shared, unix.EAGAIN)
	s.ReleaseAbandoned(func(machine string) bool { return machine != a.machine })
	b.expect(calls.Lock, calls.Exclusive, 0)

	s.sessions = map[string]*session{b.machine: b.session}
	if _, err := s.Connect(b.machine, "p", []sandbox.Mount{{VolumeID: "other"}}); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(s.leases.dir); len(left) > 0 {
		t.Fatal(left)
	}
	a.expect(calls.Lock, calls.Exclusive, 0)
}

func TestAMachinesLeasesAreBounded(t *testing.T) {
	_, all := newLockers(t, "greedy", "other")
	for number := range int64(maxLeases) {
		all[0].call(calls.Arguments{Op: calls.Lock, Mode: uint32(calls.Shared), Offset: number + 1})
	}
	all[0].expect(calls.Lock, calls.Shared, unix.ENOLCK)
	all[1].expect(calls.Lock, calls.Shared, 0)
}

func TestAHostFolderKeepsNobodyWaiting(t *testing.T) {
	volume, all := newLockers(t, "a", "b")
	volume.folder.Host = true
	all[0].expect(calls.Lock, calls.Exclusive, 0)
	all[1].expect(calls.Lock, calls.Exclusive, 0)
}
