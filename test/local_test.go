package test

import (
	"os"
	"strings"
	"testing"
)

func TestProgramsFindTheServerThatTheirUserStarted(t *testing.T) {
	s := newTestServer(t)
	home, err := os.MkdirTemp("", "ramet-home-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	must(t, os.Chown(home, 54321, 54322))
	must(t, os.WriteFile(s.dataDir+"/api-key", []byte(adminKey), 0o600))
	s.env = []string{"RAMET_API_KEY=", "SUDO_USER=someone", "SUDO_UID=54321", "SUDO_GID=54322", "SUDO_HOME=" + home}
	restart := func(flags ...string) { must(t, s.stop()); s.startProcess(flags...) }
	asThem := func(line string) string {
		return s.script(packages+"/node", "unset RAMET_URL RAMET_API_KEY; export HOME="+home+"; "+line+" 2>&1 || true")
	}
	programs := []string{
		"ramet run echo found",
		packages + `/python/bin/python -c 'import ramet; print(ramet.Sandbox.create().run("echo found").stdout)'`,
		`node -e 'require("ramet").Sandbox.create().then((s) => s.run("echo found")).then((r) => console.log(r.stdout))'`,
	}

	s.startProcess("--local-key=false")
	equal(t, len(glob(home+"/.*")), 0)
	restart()
	equal(t, asThem("stat -c '%u:%g %a' ~/.config ~/.config/ramet/*"), "54321:54322 700\n54321:54322 600")
	first := asThem("cat ~/.config/ramet/local.json")
	for _, program := range programs {
		equal(t, asThem(program), "found")
		contains(t, asThem("RAMET_URL="+strings.Replace(s.url, "127.0.0.1", "localhost", 1)+" "+program), "send a key")
	}
	contains(t, asThem("ramet keys ls"), "admin")
	for _, printsURL := range []string{"unshare --net ramet ls", packages + `/python/bin/python -c 'import ramet; print(ramet.Client().url)'`, `node -p 'new (require("ramet").Client)().url'`} {
		contains(t, asThem("RAMET_API_KEY=given "+printsURL), "127.0.0.1:7070")
	}
	contains(t, asThem(`mv ~/.config ~/later; coproc ramet mcp --url `+s.url+`
		echo '`+mcpInitialize+`' >&"${COPROC[1]}"; read -r <&"${COPROC[0]}"; mv ~/later ~/.config
		echo '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"delete_sandbox","arguments":{"sandbox":"none"}}}' >&"${COPROC[1]}"
		read -r <&"${COPROC[0]}"; echo "$REPLY"; kill "$COPROC_PID"; wait`), "there is no sandbox")
	restart()
	equal(t, asThem("cat ~/.config/ramet/local.json"), first)

	keys, err := s.Keys(bounded(t))
	must(t, err)
	equal(t, itoa(len(keys))+keys[0].Name, "1local-someone")
	must(t, s.RevokeKey(bounded(t), keys[0].ID))
	restart()
	equal(t, asThem(programs[0]), "found")

	asThem("rm ~/.config/ramet/local.json; chmod 500 ~/.config/ramet")
	restart()
	keys, err = s.Keys(bounded(t))
	must(t, err)
	equal(t, len(keys), 1) // The one that it could not write is gone.

	onlyRoots := t.TempDir()
	asThem("rm -r ~/.config; ln -s " + onlyRoots + " ~/.config")
	restart()
	contains(t, s.log.String(), "cannot leave a key")
	equal(t, len(glob(onlyRoots+"/*")), 0)
}
