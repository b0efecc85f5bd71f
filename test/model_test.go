package test

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

//go:embed testdata/model.py
var modelProgram []byte

const page = 4096

// model is what one sandbox should hold. The region "mapped" is the file "backing".
type model map[string][]byte

func (m model) clone() model {
	copied := model{}
	for name, content := range m {
		copied[name] = slices.Clone(content)
	}
	copied["mapped"] = copied["backing"]
	return copied
}

func (m model) digests() string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(m)) {
		lines = append(lines, fmt.Sprintf("%s %x", name, sha256.Sum256(m[name])))
	}
	return strings.Join(lines, "\n")
}

func (m model) resize(name string, size int) {
	resized := make([]byte, size)
	copy(resized, m[name])
	m[name] = resized
}

// mutate makes one random change, and returns the statement that makes it in the sandbox.
func (m model) mutate(r *rand.Rand) string {
	pick := func(names ...string) string { return names[r.IntN(len(names))] }
	value := byte(1 + r.IntN(255))
	span := func(size int) (offset, length int) {
		offset = r.IntN(size)
		return offset, 1 + r.IntN(min(size-offset, 1<<r.IntN(21)))
	}
	fill := func(name string, offset, length int) { copy(m[name][offset:], bytes.Repeat([]byte{value}, length)) }
	region, heap, file := pick("heap1", "heap2", "shared", "segment", "mapped"), pick("heap1", "heap2"), pick("file1", "file2", "file3")
	offset, length := span(len(m[region]))
	switch r.IntN(12) {
	case 0:
		m.resize(heap, page*(1+r.IntN(1200)))
		return fmt.Sprintf("regions[%q].resize(%d)", heap, len(m[heap]))
	case 1:
		offset, length = span(len(m[heap]) / page)
		clear(m[heap][offset*page : (offset+length)*page])
		return fmt.Sprintf("regions[%q].madvise(mmap.MADV_DONTNEED, %d, %d)", heap, offset*page, length*page)
	case 2:
		return fmt.Sprintf("protect(%q, 1); bytes(regions[%[1]q]); protect(%[1]q, 3)", region)
	case 3:
		if !strings.HasPrefix(region, "heap") {
			fill(region, offset, length)
		}
		return fmt.Sprintf("in_child(%q, %d, %d, %d)", region, offset, length, value)
	case 4, 5:
		offset, length = span(3 << 20)
		m.resize(file, max(len(m[file]), offset+length))
		fill(file, offset, length)
		return fmt.Sprintf("write(%q, %d, %d, %d)", file, offset, length, value)
	case 6:
		offset, length = span(len(m["backing"]))
		fill("backing", offset, length)
		return fmt.Sprintf("write('backing', %d, %d, %d)", offset, length, value)
	case 7:
		m.resize(file, r.IntN(3<<20))
		return fmt.Sprintf("open(%q, 'a').truncate(%d)", file, len(m[file]))
	case 8:
		if other := pick("file1", "file2", "file3"); m[file] != nil && other != file {
			m[other] = m[file]
			delete(m, file)
			return fmt.Sprintf("os.rename(%q, %q)", file, other)
		}
	case 9:
		return "regions['mapped'].close(); mapped('mapped', 'backing')"
	}
	fill(region, offset, length)
	return fmt.Sprintf("fill(%q, %d, %d, %d)", region, offset, length, value)
}

// subject is a sandbox that runs the model's program.
type subject interface {
	run(line string) string
	copy() subject
	pause()
	remove()
}

func (b *box) copy() subject { return b.fork(1)[0] }

func (b *box) remove() { must(b.t, b.sandbox.Delete(bounded(b.t))) }

type modelled struct {
	t *testing.T
	subject
	model
}

func (m modelled) do(statements ...string) {
	m.t.Helper()
	got := strings.TrimSpace(m.run("cat >/tmp/request <<'END'\n" + strings.Join(statements, "\n") + "\nEND\ncat /tmp/answer"))
	if want := m.digests(); got != want {
		m.t.Fatalf("after\n%s\nit holds\n%s\nand not\n%s", strings.Join(statements, "\n"), got, want)
	}
}

func TestForkModel(t *testing.T) {
	b := startServer(t, withSpares).box(usual)
	must(t, errorOf(b.files().Write(bounded(t), "/tmp/model.py", modelProgram)))
	b.run("mkdir work; mkfifo /tmp/request /tmp/answer")
	b.start(ramet.Command{Line: "cd work; python3 /tmp/model.py"})
	followModel(t, b)
}

func followModel(t *testing.T, sandbox subject) {
	r := rand.New(rand.NewPCG(seed(), 0))
	first := modelled{t, sandbox, model{}}
	for _, name := range []string{"heap1", "heap2", "shared", "segment", "backing"} {
		first.resize(name, 3<<20)
	}
	first.model["mapped"] = first.model["backing"]
	first.do("size = 3 << 20", "private('heap1', size); private('heap2', size); shared('shared', size); segment('segment', size)",
		"open('backing', 'w').truncate(size); mapped('mapped', 'backing')")

	family := []modelled{first}
	for range scaled(35, 300) {
		i := r.IntN(len(family))
		member := family[i]
		switch choice := r.IntN(10); {
		case choice < 4:
			family = append(family, modelled{t, member.copy(), member.clone()})
			if len(family) > 3 {
				i = r.IntN(len(family))
				family[i].remove()
				family = slices.Delete(family, i, i+1)
			}
		case choice == 4:
			member.pause()
		default:
			var statements []string
			for range 1 + r.IntN(8) {
				statements = append(statements, member.mutate(r))
			}
			member.do(statements...)
		}
	}
	for _, member := range family { // Each overwrites all that it inherited, and the next is unharmed.
		member.do("pass")
		var statements []string
		for name, content := range member.model {
			copy(content, bytes.Repeat([]byte{7}, len(content)))
			verb := "fill"
			if strings.HasPrefix(name, "file") || name == "backing" {
				verb = "write"
			}
			statements = append(statements, fmt.Sprintf("%s(%q, 0, %d, 7)", verb, name, len(content)))
		}
		member.do(statements...)
		member.remove()
	}
}
