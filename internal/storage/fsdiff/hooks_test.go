package fsdiff

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// imageWith has some empty files.
func imageWith(t *testing.T, names string) *Tree {
	dir := t.TempDir()
	script := `cd "$0"; for name in $1; do install -D /dev/null root$name; done; mkfs.erofs --quiet image root`
	if log, err := exec.Command("sh", "-c", script, dir, names).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, log)
	}
	file, err := os.Open(dir + "/image")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	image, _ := NewSource(file)
	files, err := Open(image)
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestHooksAreIgnoredUnlessNamed(t *testing.T) {
	trusted := imageWith(t, `/usr/bin/python3 /usr/lib/python3.11/json/__init__.py /usr/lib/python3.11/types.py /usr/lib/python3.11/test/x.py
		/usr/local/lib/python3.11/dist-packages/numpy/__init__.py /r/setup.py /r/pkg/__init__.py /r/app/main.py /r/src/json.py /r/helper.py /r/env/pyvenv.cfg`)
	runner := Runner{Dir: "/w", Line: "cd /other && pytest", ProgramDirs: []string{"/w/bin", "/usr/bin"}, Hidden: []string{"/r/checks/test_a.py"}}
	for _, c := range []struct{ paths, exclude, ignored, taken string }{
		{
			paths: "/**", exclude: "/r/helper.py",
			ignored: `/r/src/sitecustomize.py /r/usercustomize/__init__.py /r/a.pth /r/pkg/conftest.py /r/pytest.ini /r/pyproject.toml /r/x.dist-info/entry_points.txt
				/r/__pycache__/a.pyc /r/package.json /r/node_modules/a/index.js /r/jest.config.js /r/.mocharc.yml /r/Makefile /r/.git/hooks/x /home/user/.bashrc
				/etc/ld.so.preload /etc/profile.d/a.sh /usr/lib/libc.so.6 /r/env/bin/activate /usr/bin/python3 /w/bin/python3
				/w/pytest.py /w/json/__init__.py /r/numpy.py /r/src/types.py /other/json.so /r/checks/msvcrt.py /r/checks/test_a/__init__.py /r/helper/__init__.py`,
			taken: "/r/lib.py /r/src/json.py /r/pkg/types.py /r/app/types.py /r/test.py /r/tests/__init__.py /r/bin/python3 /w/bin/tool /r/.git/HEAD /etc/app.conf /usr/src/app/a.py",
		},
		{paths: "/r/*.py /r/*.pth", ignored: "/r/conftest.py /r/a.pth /r/json.py", taken: "/r/a.py"},
		{paths: "/r /r/conftest.py", ignored: "/r/pkg/conftest.py", taken: "/r/conftest.py"},
		{paths: "**/conftest.py /r/{package.json,json.py} /r/types/", taken: "/r/pkg/conftest.py /r/package.json /r/json.py /r/types/__init__.py"},
		{paths: "/r/node_modules/**", taken: "/r/node_modules/a/package.json /r/node_modules/a/node_modules/b/x.js"},
		{paths: "/usr/local/lib/python3.11/dist-packages/", ignored: "/usr/local/lib/python3.11/dist-packages/a.pth", taken: "/usr/local/lib/python3.11/dist-packages/a.py"},
	} {
		found := newHooks(trusted, Filter{Paths: strings.Fields(c.paths), Excluded: strings.Fields(c.exclude)}, runner)
		for want, names := range map[bool]string{true: c.ignored, false: c.taken} {
			for _, name := range strings.Fields(names) {
				if got, err := found.isUnnamedHook(name); got != want || err != nil {
					t.Errorf("with %s, %s is ignored: %t, %v", c.paths, name, got, err)
				}
			}
		}
	}
}

func FuzzFindAccount(f *testing.F) {
	f.Add("root:x:0:0::/root:/bin/sh\nuser:x:1000:100::/home/user:/bin/sh\n", "user")
	f.Add("a:x:b:c::\n", "7")
	f.Fuzz(func(t *testing.T, passwd, user string) {
		account, found := findAccount(passwd, user)
		_, isNumber := parseID(user)
		if found && !isNumber && user != "root" && !strings.Contains(passwd, user+":") {
			t.Fatalf("%q is found as %+v", user, account)
		}
	})
}
