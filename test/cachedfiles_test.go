package test

import (
	"testing"

	ramet "ramet/sdk/go"
)

// The sentry keeps the dentries of files that are no longer in use. Each case looks at a file, changes it by some other way,
// and looks again. All of a case is one command, since a save would empty the cache.
func TestCachedFilesAreNeverStale(t *testing.T) {
	b := startServer(t).box(ramet.CreateOptions{})
	for _, c := range []struct{ name, line, want string }{
		{
			name: "chmod through a new link",
			line: "touch a; [ -e a ]; ln a b; [ -e a ]; chmod 0 b; stat -c %a a; [ -r a ] || echo denied",
			want: "0\ndenied",
		},
		{
			name: "chmod through a name that is gone",
			line: "touch a; ln a b; exec 3<b; rm b; [ -e a ]; chmod 0 /dev/fd/3; stat -c %a a",
			want: "0",
		},
		{
			name: "chmod through a link that came and went while the file was open",
			line: "touch a; exec 3<a; ln a b; chmod 0 b; rm b; exec 3<&-; stat -c %a a",
			want: "0",
		},
		{
			name: "a change of owner clears the setuid bit",
			line: "touch a; chmod 4755 a; [ -e a ]; sudo chown root a; stat -c '%a %U' a",
			want: "755 root",
		},
		{
			name: "a replaced link",
			line: "ln -s one a; readlink a; ln -s two b; mv -T b a; readlink a",
			want: "one\ntwo",
		},
		{
			name: "a removed file frees its space",
			line: "used() { df --output=used . | tail -1; }; head -c 8M /dev/zero >a; full=$(used); [ -e a ]; rm a; echo $((full - $(used) >= 8192))",
			want: "1",
		},
		{
			name: "a file of the image, changed and moved with its directory",
			line: "[ -e /etc/skel/.profile ]; sudo chmod 600 /etc/skel/.profile; sudo mv /etc/skel moved; stat -c %a moved/.profile; [ -e /etc/skel/.profile ] || echo gone",
			want: "600\ngone",
		},
		{
			name: "more files than the cache holds",
			line: "touch {1..600}; chmod 640 *; stat -c %a * | uniq -c | xargs; rm *; ls",
			want: "600 640",
		},
	} {
		got := b.run("set -e; cd $(mktemp -d); " + c.line)
		equal(t, c.name+": "+got, c.name+": "+c.want)
	}
}
