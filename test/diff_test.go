package test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

// diff returns each change as its kind's first letter and its path, from the home directory.
func (b *box) diff(from ramet.Ref) (changes []string) {
	b.t.Helper()
	diff, err := b.server.Diff(bounded(b.t), from, b.step().Now(), ramet.DiffOptions{})
	must(b.t, err)
	for _, c := range diff.Changes {
		changes = append(changes, c.Kind[:1]+" "+strings.TrimPrefix(c.Path, "/home/user/"))
	}
	return changes
}

func (b *box) merge(from *box) ramet.Merge {
	b.t.Helper()
	merge, err := b.sandbox.Merge(bounded(b.t), from.sandbox.Now(), ramet.MergeOptions{})
	must(b.t, err)
	return merge
}

func TestDiffAgainstTheTemplate(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		equal(t, b.diff(ramet.Ref{}), nil)
		b.run(`echo '# more' >>.profile; chmod 600 .bashrc; touch .bash_logout; printf '\0' >binary; ln -s binary link; ln binary hard; truncate -s 1T sparse; mkdir -p d/e
			sudo sh -c 'rm /usr/bin/yes /usr/bin/tac; cp -a /etc/skel /tmp; rm -r /etc/skel /tmp/skel/.bashrc; mv /tmp/skel /etc'`)
		equal(t, slices.DeleteFunc(b.diff(ramet.Ref{}), func(c string) bool { return strings.Contains(c, "sudo") }), []string{
			"r /etc/skel/.bashrc", "c .bashrc", "c .profile", "a binary", "a d", "a d/e", "a hard", "a link", "a sparse", "r /usr/bin/tac", "r /usr/bin/yes",
		})
		diff, err := b.server.Diff(bounded(t), ramet.Ref{}, b.step().Now(), ramet.DiffOptions{Paths: []string{"/home"}, Exclude: []string{"**/{d,hard,.sudo*}"}})
		must(t, err)
		c := diff.Changes
		equal(t, []any{len(c), c[0].Old.Mode, c[0].New.Mode, c[0].Patch, c[2].NoPatch, c[3].New.Target, c[4].NoPatch}, []any{5, "0644", "0600", "", "binary", "binary", "too_large"})
		contains(t, c[1].Patch, "+++ b/home/user/.profile\n")
		contains(t, c[1].Patch, "\n+# more\n")
	})
}

func TestGuestCannotHideAChange(t *testing.T) {
	s := startServer(t)
	b := s.box(usual)
	b.run("mkdir covered; echo same-size >file; echo mapped-data >mapped; touch marked")
	before := ramet.Ref{Snapshot: b.snapshot("").ID}
	result := b.exec(ramet.Command{User: "root", Dir: "/home/user", Line: `set -e
		echo x >covered/new; mount -t tmpfs tmpfs covered
		touch -r file /dev/shm/time; echo SAME-SIZE >file; touch -r /dev/shm/time file
		rm .bashrc; chmod 777 /; mkdir -p "$(printf 'd%.0s/' {1..2100})"
		python3 -Bc '
import mmap, os, socket
socket.socket(socket.AF_UNIX).bind(".bashrc")
os.setxattr("marked", "user.note", b"x")
mmap.mmap(os.open("mapped", os.O_RDWR), 0)[0] = 77'`})
	equal(t, result.Stderr, "")
	equal(t, slices.DeleteFunc(b.diff(before), func(c string) bool { return strings.HasPrefix(c, "a d") || c == "a /run/mount" }), []string{"c /", "r .bashrc", "a covered/new", "c file", "c mapped", "c marked"})

	diff := func(from, to ramet.Ref, paths ...string) error {
		return errorOf(s.Diff(bounded(t), from, to, ramet.DiffOptions{Paths: paths}))
	}
	refused(t, diff(before, ramet.Ref{}), ramet.InvalidArgument, "to:")
	refused(t, diff(ramet.Ref{Snapshot: "nope"}, before), ramet.NotFound, "nope")
	refused(t, diff(b.sandbox.At(1), before), ramet.Conflict, "no history")
	refused(t, diff(before, before, "relative"), ramet.InvalidArgument, "must begin with")
	refused(t, errorOf(s.tenant().Diff(bounded(t), ramet.Ref{}, b.sandbox.Now(), ramet.DiffOptions{})), ramet.NotFound, b.sandbox.ID)
}

const survey = `find . /etc/skel -printf '%p %y %m %u %l\n' -type f -exec cksum {} + | LC_ALL=C sort`

// randomEdits returns shell lines that change names below a directory. Some fail, which does no harm.
func randomEdits(r *rand.Rand, dir string) string {
	name := func() string {
		parts := []string{dir}
		for range 1 + r.IntN(3) {
			parts = append(parts, []string{"a", "b", `$'\xff c'`, ".profile"}[r.IntN(4)])
		}
		return strings.Join(parts, "/")
	}
	lines := "exec 2>/dev/null\n"
	for range 12 {
		lines += strings.NewReplacer("X", name(), "Y", name(), "N", itoa(r.IntN(20000))).Replace([]string{
			"mkdir -p X", "mkdir -p X", "seq N >X", "mkdir -p $(dirname X); echo N >>X", "rm -rf X", "mv -T X Y", "ln -sfT nowhere-N X",
			"[ -L X ] || chmod 750 X", "truncate -s N00 X", "echo N | dd of=X seek=N conv=notrunc",
		}[r.IntN(10)]) + "\n"
	}
	return lines + "true"
}

func TestMergeOfSeparateChangesGivesBoth(t *testing.T) {
	r := rand.New(rand.NewPCG(seed(), 1))
	parent := startServer(t).box(usual)
	parent.run("mkdir left; sudo chown -R user /etc/skel")
	for range 6 {
		forks := parent.fork(2)
		child, oracle := forks[0], forks[1]
		for range 2 { // The second merge begins where the first has ended.
			ours, theirs := randomEdits(r, "left"), randomEdits(r, "/etc/skel")
			parent.run(ours)
			child.run(theirs)
			oracle.run(ours + "\n" + theirs)
			equal(t, parent.merge(child).Conflicts, []ramet.MergeConflict{})
			equal(t, parent.run(survey), oracle.run(survey))
			equal(t, parent.diff(oracle.sandbox.Now()), nil)
		}
		child.remove()
		oracle.remove()
	}
}

func TestMergeOfTheSameFiles(t *testing.T) {
	s := startServerProcess(t)
	parent := s.box(ramet.CreateOptions{DiskMiB: 32})
	parent.run(`seq 500 >text; printf '\0' >binary; mkdir dir; echo x >dir/file`)
	for _, row := range [][4]string{
		{"sed -i 2s/$/a/ text; seq 1000 1200 >>text; seq -200 -1 | cat - text >t; mv t text", "sed -i 250s/$/b/ text; chmod +x text", "", "grep -c '[ab]' text; test -x text"},
		{"echo same >new; echo '#' >>.profile", "echo same >new", "", "grep -c '^#$' .profile; cat new"},
		{"sed -i 2s/$/a/ text; touch other", "sed -i 2s/$/b/ text", "text", "same lines"},
		{"echo a >>binary", "echo b >>binary", "binary", "not text"},
		{"echo a >new", "echo b >new", "new", "both have added"},
		{"rm text", "echo >>text", "text", "source has removed"},
		{"rm -r dir", "touch dir/new", "dir", "has files in it"},
		{"touch dir/new", "rm -r dir; ln -s /tmp dir", "dir/new", "replaced its directory"},
	} {
		forks := parent.fork(2)
		forks[0].run(row[0])
		before := forks[1].run(row[1] + "; " + survey)
		merge := forks[1].merge(forks[0])
		if equal(t, merge.Merged, row[2] == ""); merge.Merged {
			contains(t, "2|1\nsame", forks[1].run(row[3]))
		} else {
			equal(t, []any{len(merge.Conflicts), merge.Conflicts[0].Path, forks[1].run(survey)}, []any{1, "/home/user/" + row[2], before})
			contains(t, merge.Conflicts[0].Reason, row[3])
		}
	}

	child := parent.fork(1)[0]
	child.run("echo small >first; head -c 20M /dev/urandom >large")
	before := parent.run("head -c 20M /dev/urandom >own; " + survey)
	child.pause()
	parent.restart(func() {})
	refused(t, errorOf(parent.sandbox.Merge(bounded(t), child.sandbox.Now(), ramet.MergeOptions{})), ramet.NoSpace, "space")
	equal(t, parent.run(survey+"; ls -A / | grep ramet; true"), before)
	ids := child.sandbox.ID + " " + parent.sandbox.ID
	equal(t, s.script("/", "ramet merge --dry-run -p '**/large' "+ids+"; ramet merge -x '**/large' "+ids), "added   /home/user/large\nadded   /home/user/first")
	equal(t, parent.run("cat first; ls large 2>/dev/null; true"), "small")

	stranger := s.box(usual)
	refused(t, errorOf(stranger.sandbox.Merge(bounded(t), child.sandbox.Now(), ramet.MergeOptions{})), ramet.Conflict, "unrelated")
	must(t, errorOf(stranger.sandbox.Merge(bounded(t), child.sandbox.Now(), ramet.MergeOptions{Base: &ramet.Ref{}})))
	equal(t, stranger.diff(child.sandbox.Now()), nil)
}

func TestMergeFindsTheLastCommonState(t *testing.T) {
	root := startServer(t).box(ramet.CreateOptions{History: &ramet.History{}})
	early := root.fork(1)[0]
	root.run("touch root")
	late := root.fork(1)[0]
	late.run("touch late doomed")
	grandchild := late.fork(1)[0]
	grandchild.run("touch grandchild; rm doomed")
	early.merge(grandchild)
	equal(t, early.run("echo *"), "grandchild late root")
	must(t, errorOf(early.sandbox.Rewind(bounded(t), 0)))
	early.merge(grandchild)
	equal(t, early.run("echo *"), "grandchild late root")
	must(t, errorOf(late.sandbox.Promote(bounded(t), ramet.PromoteOptions{})))
	root.merge(grandchild)
	equal(t, root.run("echo *"), "grandchild late root")
}
