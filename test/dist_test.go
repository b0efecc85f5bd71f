//go:build hosts

package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ramet/internal/app/version"
	ramet "ramet/sdk/go"
)

var dist, _ = filepath.Abs("../.build/dist")

// runsAndForks starts an installed program with no cache of templates but the one given.
func runsAndForks(t *testing.T, program string, env ...string) *testServer {
	s := newTestServer(t)
	s.env = env
	s.startBinary(program)
	equal(t, s.script("/", "ramet="+program+`; id=$($ramet create); $ramet exec $id 'echo kept >/dev/shm/f'; $ramet exec $($ramet fork $id) cat /dev/shm/f`), "kept")
	return s
}

func TestPackageFiles(t *testing.T) {
	shell, dir, name := &testServer{t: t}, t.TempDir(), dist+"/ramet-"+version.Number
	equal(t, strings.Count(shell.script(dist, "sha256sum --strict -c SHA256SUMS"), "OK"), 9)
	shell.script(dir, "tar xf "+name+"-linux-amd64.tar.gz --strip-components=1")
	s := runsAndForks(t, dir+"/bin/ramet", "XDG_CACHE_HOME="+t.TempDir())
	equal(t, strings.Contains(s.log.String(), "building"), false)
	must(t, onHostNetwork(func() error {
		return shell.shell(dir, "python3 -m venv v && v/bin/pip install "+name+"-py3-none-any.whl && npm install --no-audit --no-update-notifier --prefix . "+name+".tgz").Run()
	}))
	equal(t, s.script(dir, "v/bin/python <<'END'\n"+readmeBlock(t, "import Sandbox")+"END"), "[1, 2, 3]")
	equal(t, s.script(dir, `node -e 'require("ramet").Sandbox.create().then((s) => s.fork(1)).then(([s]) => s.run("echo node")).then((r) => console.log(r.stdout))'`), "node")

	var sbom struct{ Components []struct{ Name string } }
	must(t, json.Unmarshal([]byte(textOf(t, name+"-linux-amd64.cdx.json")), &sbom))
	licences := textOf(t, dir+"/share/doc/ramet/third-party-licences.txt")
	linked := strings.Fields(s.script(dir, `go version -m bin/ramet `+filepath.Dir(binary)+`/../internal/backend/runtime/sentry | awk '$1 == "dep" && $2 !~ /^ramet/ {print $2}'`))
	for _, part := range append(linked, "preact", "bash") {
		if !slices.Contains(sbom.Components, struct{ Name string }{part}) || (part != "bash" && !strings.Contains(licences, "==== "+part+" ")) {
			t.Errorf("the SBOM or the licences lack %s", part)
		}
	}
	equal(t, slices.Contains(linked, "gvisor.dev/gvisor"), true)
	contains(t, s.script(dir, "tar xf "+name+"-darwin-arm64.tar.gz; python3 -m zipfile -e "+name+"-windows-amd64.zip .; go version -m ramet-*/ramet* | grep -o 'GOOS=.*'"), "GOOS=darwin\nGOOS=windows")
}

func TestPackageFromAClone(t *testing.T) {
	shell, dir := &testServer{t: t}, t.TempDir()
	must(t, onHostNetwork(func() error {
		shell.script(dir, "git clone -q "+filepath.Dir(binary)+"/.. clone && make -C clone install PREFIX="+dir+" && chmod -R u+w clone && rm -rf clone")
		return nil
	}))
	runsAndForks(t, dir+"/bin/ramet")
}

// The user and its subordinate ids exist only in a mount namespace.
func TestPackageBuildsItsTemplateWithoutRoot(t *testing.T) {
	home, err := os.MkdirTemp("/var/tmp", "ramet-home-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(home)) })
	shell := &testServer{t: t}
	must(t, onHostNetwork(func() error {
		shell.script(home, `cp `+binary+` /etc/passwd .; echo "someone:x:54324:54324::$PWD:/bin/sh" >>passwd; echo someone:3000000:65536 >ids; chown 54324:54324 .
			unshare --mount sh -ec 'mount --bind passwd /etc/passwd; mount --bind ids /etc/subuid; mount --bind ids /etc/subgid
				HOME=$PWD XDG_CACHE_HOME= exec setpriv --clear-groups --reuid 54324 --regid 54324 ./ramet prepare base'`)
		return nil
	}))
	equal(t, shell.script(home, "find .cache ! -user 54324"), "")
	s := runsAndForks(t, home+"/ramet", "XDG_CACHE_HOME="+home+"/.cache")
	equal(t, strings.Contains(s.log.String(), "building"), false)
	equal(t, s.box(usual).run("sudo stat -c %U:%G /etc/shadow ~"), "root:shadow\nuser:user")
}

func TestPackageUnderSystemd(t *testing.T) {
	newBridge(t)
	// The upgrade brings a runtime whose saved state differs.
	dir := t.TempDir()
	(&testServer{t: t}).script(dir, fmt.Sprintf(`cp %s/*.deb ramet.deb; dpkg-deb -R ramet.deb root; cp %s root/usr/bin/ramet; sed -i '/^Version/s/$/.1/' root/DEBIAN/control
		dpkg-deb --build -Znone root newer.deb; tar cf files.tar *.deb`, dist, buildWithAnotherState(t)))
	h := bootHost(t, 1, dir+"/files.tar")
	h.await("true")
	h.run(`tar xf /dev/vdb; printf 'RAMET_LISTEN=:7070\nRAMET_POOL=1\nRAMET_SILENCE_LIMIT=10m\n' >/etc/default/ramet; dpkg -i ramet.deb`)
	equal(t, h.run("systemctl is-active ramet; systemctl is-enabled ramet; systemd-analyze verify ramet.service"), "active\nenabled")
	s := &testServer{t: t, url: "http://" + h.address + ":7070"}
	s.Client = s.clientWith(h.run("cat /var/lib/ramet/api-key"))
	kept, plain := s.box(ramet.CreateOptions{Persistent: true, TTL: ramet.NoTTL}), s.box(ramet.CreateOptions{TTL: ramet.NoTTL})
	add := kept.remember()
	add(kept, "a")
	equal(t, add(kept.fork(1)[0], "f"), "af")
	t.Log("it is installed, and forks")

	machine := plain.describe().MachineID
	for _, change := range []string{"systemctl daemon-reload; systemctl restart ramet", "systemctl kill -s KILL ramet", "dpkg -i newer.deb"} {
		before := h.run("systemctl show -P MainPID ramet")
		h.run(change)
		h.await(`systemctl is-active ramet; [ "$(systemctl show -P MainPID ramet)" != ` + before + " ]")
		equal(t, []string{plain.run("echo on"), plain.describe().MachineID}, []string{"on", machine})
	}
	equal(t, []string{add(kept, "b"), h.run("ls /var/lib/ramet/runtimes | wc -l")}, []string{"ab", "2"})
	t.Log("restarts and an upgrade have kept the sandboxes running")

	boot := h.run("cat /proc/sys/kernel/random/boot_id")
	_, _ = h.try("systemctl reboot") // That cuts the connection.
	h.await(`[ "$(cat /proc/sys/kernel/random/boot_id)" != ` + boot + " ]; systemctl is-active ramet")
	s.Close()
	equal(t, []string{add(kept, "c"), plain.run("echo on")}, []string{"abc", "on"})
	t.Log("a reboot has kept both")

	h.run("dpkg -r ramet; [ -z \"$(pgrep -f '^ramet')\" ]; dpkg -i newer.deb")
	equal(t, add(kept, "d"), "abcd")
	h.run("ramet rm --all; cp /usr/bin/ramet built; cp -al /usr/share/ramet /usr/local/share; dpkg -P ramet; [ -f /var/lib/ramet/ramet.db ]")
	t.Log("so has a removal")

	h.run("useradd -m -s /bin/bash -p '*' someone; cp -r .ssh ~someone; install -D built ~someone/bin/ramet; chown -R someone ~someone; loginctl enable-linger someone")
	h.run("echo 'someone ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/someone; printf 'RAMET_POOL=1\\nRAMET_SILENCE_LIMIT=10m\\n' >>/etc/environment")
	h.user = "someone"
	h.run("make() { :; }; (" + readmeBlock(t, "sudo ramet serve") + ") >log 2>&1 </dev/null & # It is built already.")
	h.await("grep 'INFO ready' log")
	equal(t, h.run(readmeBlock(t, "ramet fork")), "42\n3")
	h.run("sudo kill $(pgrep -xf 'ramet serve'); while pgrep -f '^ramet'; do sleep 1; done; rm log")
	t.Log("the README's commands work")

	// A login's own cgroup is not its user's to change.
	contains(t, h.run("cat /proc/self/cgroup; ramet doctor"), "delegated, under /user.slice")
	h.run("setsid ramet serve >log 2>&1 </dev/null &")
	h.await("grep 'INFO ready' log")
	equal(t, h.run(readmeBlock(t, "ramet fork")), "42\n3")
	equal(t, h.run(`cat $(find /sys/fs/cgroup/user.slice -path "*/$(ramet create --cpus 1 --json | sed -n 's/.*"machine_id": "\(.*\)".*/\1/p')/cpu.max")`), "100000 100000")
}
