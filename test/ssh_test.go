package test

import (
	"testing"

	ramet "ramet/sdk/go"
)

func TestSSH(t *testing.T) {
	s, dir := startServerProcess(t), t.TempDir()
	b := s.box(ramet.CreateOptions{Name: "Work", Env: map[string]string{"GIVEN": "a 'b'\n$c"}})
	b.start(ramet.Command{Line: "echo served >index.html; python3 -m http.server 8000"})
	b.await("curl -s localhost:8000")
	run := func(script string) string {
		t.Helper()
		return s.script(dir, `set -e; export HOME="$PWD/a home" GIT_SSH_COMMAND="ssh -F $PWD/config" RSYNC_RSH="ssh -F $PWD/config"; `+script)
	}
	run("ramet ssh-config >config; head -c 8M /dev/urandom >random; mkdir -p tree/sub; cp random tree/sub; ln -s sub tree/link")
	for script, want := range map[string]string{
		`ramet ssh Work 'echo "$GIVEN" $USER $PWD; exit 7' || echo $?`:                                            "a 'b'\n$c user /home/user\n7",
		`ramet ssh root@` + b.sandbox.ID + ` id -u`:                                                               "0",
		`echo 'tty | cut -c-9; exit' | ramet ssh Work -tt | grep -ac /dev/pts/`:                                   "1",
		`scp -F config random Work.ramet:copy; scp -O -F config Work.ramet:copy back; cmp random back; echo same`: "same",
		`rsync -a tree Work.ramet:; rsync -a Work.ramet:tree/ again; diff -r tree again; readlink again/link`:     "sub",
		`ssh -F config Work.ramet git init -q --bare r; git init -q g; cd g; git -c user.name=a -c user.email=a@a.test commit -qm first --allow-empty
		git push -q Work.ramet:r HEAD:master; git clone -qb master Work.ramet:r ../h; git -C ../h log --format=%s`: "first",
		// An editor's remote mode: a script on the input leaves a server behind, which it then reaches through SOCKS.
		`echo 'nohup python3 -m http.server -b 127.0.0.1 8001 >/dev/null 2>&1 &' | ssh -F config -T Work.ramet bash
		ssh -F config -N -D 1080 Work.ramet & curl -s --retry 60 --retry-all-errors --retry-delay 1 --socks5 127.0.0.1:1080 127.0.0.1:8001; kill $!`: "served",
		`ramet ssh Work -R 9000:${RAMET_URL#http://} curl -s localhost:9000/healthz`: `{"status":"ok"}`,
		`RAMET_API_KEY=wrong ramet ssh Work true 2>&1 | grep -c 'not one of this'`:   "1",
		`ramet ssh none true 2>&1 | grep -c 'no sandbox'`:                            "1",
		`ramet ssh -- '-oa;b' 2>&1 | grep -c 'not a sandbox'`:                        "1",
	} {
		if got := run(script); got != want {
			t.Errorf("%s: %q", script, got)
		}
	}
	checkSSHGivesNothingAway(t, run)
	b.await(`! pgrep -x sshd && [ -z "$(ls /dev/shm)" ]`)

	// A connection outlives the server, and a pause is resumed.
	b.pause()
	session := s.shell(dir, "HOME=$PWD ramet ssh Work 'touch begun; until [ -e go ]; do sleep 0.1; done; exit 9'; [ $? = 9 ]")
	must(t, session.Start())
	b.await("test -e begun")
	s.kill()
	s.startProcess()
	b.run("touch go; sudo mv /usr/sbin/sshd /")
	must(t, session.Wait())
	contains(t, run("! ramet ssh Work true"), "has no sshd")
}

// checkSSHGivesNothingAway uses a real agent, and files that give it to all hosts.
func checkSSHGivesNothingAway(t *testing.T, run func(script string) string) {
	run(`printf 'Host *\n  ForwardAgent yes\n  ForwardX11 yes\n  SendEnv GIT_*\n' >general`)
	got := func(args string) string {
		return `; GIT_PROTOCOL=sent ssh-agent ssh ` + args + ` Work.ramet 'echo got ${SSH_AUTH_SOCK:+agent} $GIT_PROTOCOL'`
	}
	equal(t, run(`cp general appended; { ramet ssh-config; echo '# later'; } >>appended; tail -1 appended
		ssh -GTF appended Work.ramet | grep '^forward\(agent\|x11\) ' | sort`+got("-F appended")), "# later\nforwardagent no\nforwardx11 no\ngot")
	equal(t, run("true"+got("-A -F appended")), "got agent")
	equal(t, run(`printf 'Host Work.ramet\n  ForwardAgent yes\n' >>appended; ramet ssh-config --install appended`+got("-F appended")), "got agent")

	// An entry that is included too late cannot change the settings, so the connection is refused until that is mended.
	refusal := run(`{ cat general; echo "Include $PWD/config"; } >including; ! ssh -qF including Work.ramet touch reached 2>&1`)
	contains(t, refusal, "has ForwardAgent, ForwardX11, SendEnv for all hosts")
	equal(t, run(`mkdir "$HOME/.ssh"; ln -s "$PWD/including" "$HOME/.ssh/config"; ramet ssh-config --install; ramet exec Work '! test -e reached'`+got("-F including")), "got")
	equal(t, run(`echo 'no configuration' >log; ramet ssh-config >>log; head -1 log; ramet ssh-config --install log 2>&1 | grep -c 'log is unchanged'`), "no configuration\n1")
}
