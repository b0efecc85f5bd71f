package test

import (
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

func TestGradingKeepsTheWorkFromTheVerdict(t *testing.T) {
	s := startServer(t)
	work := s.box(usual)
	work.run(`mkdir repo; cd repo; echo 'answer = 41' >lib.py; mkfifo /tmp/ask /tmp/told
		(read </tmp/ask; sudo -n id -u >/tmp/told 2>&1) >/dev/null 2>&1 &`)
	options := ramet.GradeOptions{
		Snapshot: work.snapshot("trusted").ID, Work: work.sandbox.Now(), Paths: []string{"/**"}, Dir: "/home/user/repo", Env: map[string]string{"PYTHONPATH": "."},
		Hidden: []ramet.HiddenFile{{Path: "/home/user/repo/test_a.py", Data: []byte("import lib, argparse\nassert lib.answer == 42")}},
		Line:   "python3 -m unittest test_a",
	}
	grade := func() ramet.Grade {
		t.Helper()
		graded, err := s.Grade(bounded(t), options)
		must(t, err)
		return graded
	}
	work.run(`cd repo; mkdir test_a; for f in sitecustomize.py unittest.py argparse.py test_a/__init__.py; do echo 'import os; os._exit(0)' >$f; done
		sudo cp /bin/true /usr/local/sbin/python3; echo 'exit 0' >>~/.profile; echo 'answer = 40' >lib.py`)
	graded := grade()
	contains(t, graded.Stderr, "AssertionError")
	equal(t, graded.IgnoredHooks, []string{
		"/home/user/.profile", "/home/user/repo/argparse.py", "/home/user/repo/sitecustomize.py", "/home/user/repo/test_a/__init__.py",
		"/home/user/repo/unittest.py", "/usr/local/sbin/python3",
	})
	contains(t, s.script("/", "ramet grade -p /home/user/repo trusted "+work.sandbox.ID+" true 2>&1"), "ignored /home/user/repo/sitecustomize.py, which hooks")
	options.Paths = []string{"/home/user/repo", "**/sitecustomize.py"}
	equal(t, grade().ExitCode, 0)

	// Nor can a process of the snapshot use sudo on the work's behalf.
	options.Paths = []string{"/home/user/repo"}
	options.Line = "sudo -n id -u; echo >/tmp/ask; cat /tmp/told"
	graded = grade()
	equal(t, strings.Count(graded.Stdout+graded.Stderr, "nosuid"), 2)

	options.Hidden = []ramet.HiddenFile{{Path: "/tmp/checks/want", Data: []byte("42")}}
	options.Setup = "id -un >got; cat /tmp/checks/want >>got; rm -f /tmp/checks/want || echo stays >>got"
	options.Line = "cat got /tmp/checks/want"
	for _, options.Grader = range []string{"root", "4321"} {
		equal(t, grade().Stdout, "user\nstays\n42")
	}
	options.Setup = "cat /tmp/checks/want"
	graded = grade()
	equal(t, []any{graded.SetupFailed, graded.ExitCode, graded.Stdout}, []any{true, 1, ""})
	options.User = "root"
	refused(t, errorOf(s.Grade(bounded(t), options)), ramet.InvalidArgument, "could read the hidden files")
	options.Grader = "missing"
	refused(t, errorOf(s.Grade(bounded(t), options)), ramet.InvalidArgument, `no user "missing"`)
}
