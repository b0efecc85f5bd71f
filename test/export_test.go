package test

import (
	"bytes"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

// marksIn returns those of some texts that an export has.
func marksIn(export []byte, marks string) (found []string) {
	for _, mark := range strings.Fields(marks) {
		if bytes.Contains(export, []byte(mark)) {
			found = append(found, mark)
		}
	}
	return found
}

// forgetter makes its marks from pieces, so that they are in no command's text, and writes them a byte at a time, so that they are in no buffer.
const forgetter = `
import mmap, os, sys
def mark(memory, word):
    for at, byte in enumerate(word[::-1]): memory[at] = byte
def mapped(name, word):
    with open(name, "w+b") as file:
        file.truncate(4096)
        memory = mmap.mmap(file.fileno(), 0)
    mark(memory, word)
    return memory
mapped("deleted", b"atad-deteled").close()
nameless = mapped("nameless", b"atad-sseleman")
os.remove("nameless")
freed, kept = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE), mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)
mark(freed, b"yromem-deerf")
mark(kept, b"yromem-tpek")
print("ready", flush=True)
input()
freed.close()
os.remove("deleted")
print("forgotten", flush=True)
input()
print(kept[:11].decode(), nameless[:13].decode(), flush=True)
`

func TestAnExportHoldsOnlyLiveData(t *testing.T) {
	// A large directory of ext4 keeps copies of names in its slack.
	marks := "live-data deleted-data cut-data nameless-data kept-memory freed-memory a-variable a-command-variable" + byBackEnd(" deleted-name", "")
	s := startServer(t)
	b := s.box(ramet.CreateOptions{Env: map[string]string{"TOKEN": "a-variable"}})
	// So many names fill several nodes of the disk's tree, whose parents have copies of some.
	b.run(`echo live-data >live; echo 123cut-data >cut; mkdir many; cd many; touch {100..499}-{deleted-name,kept}-$(printf %080d 0)`)
	program := b.start(ramet.Command{Argv: []string{"python3", "-c", forgetter}, StdinOpen: true, Env: map[string]string{"OWN": "a-command-variable"}})
	b.awaitOutput(program, "ready")
	b.fork(1)
	b.run("rm many/*-deleted-name-*; truncate -s 3 cut")
	must(t, b.process(program).Write(bounded(t), []byte("\n")))
	b.awaitOutput(program, "forgotten")
	taken := b.snapshot("").ID
	check := func(name string, export []byte, variable string) *box {
		must(t, errorOf(s.ImportSnapshot(bounded(t), name, bytes.NewReader(export))))
		made := s.box(ramet.CreateOptions{Snapshot: name})
		equal(t, made.run("cat live cut; echo; ls many | wc -l; stat many/* | grep -c File:; echo $TOKEN."), "live-data\n123\n400\n400\n"+variable+".")
		return made
	}

	plain := s.exportWith(taken, ramet.ExportOptions{})
	equal(t, marksIn(plain, marks), []string{"live-data"})
	equal(t, check("plain", plain, "").run("touch many/{100..499}-new; rm -r many; pgrep -c python3; true"), "0")

	withVariables := s.exportWith(taken, ramet.ExportOptions{WithVariables: true})
	equal(t, marksIn(withVariables, marks), []string{"live-data", "a-variable"})
	check("variables", withVariables, "a-variable")

	whole := s.exportWith(taken, ramet.ExportOptions{WithMemory: true})
	if !onMicroVM { // Linux leaves what it frees in the RAM.
		equal(t, marksIn(whole, "deleted-data freed-memory"), nil)
	}
	made := check("whole", whole, "a-variable").fork(1)[0]
	must(t, made.process(program).Write(bounded(t), []byte("\n")))
	made.awaitOutput(program, "kept-memory nameless-data")
}

// reviser leaves a mark in each place other than a whole file's data, and then replaces it or removes it.
const reviser = `
import ctypes, os, sys
def write(name, data, at=0):
    with open(name, "r+b" if os.path.exists(name) else "wb") as file:
        file.seek(at)
        file.write(data)
if sys.argv[1] == "mark":
    write("kept", b"live-data")
    write("overwritten", b"overwritten-data")
    write("punched", b"punched-data".rjust(100).ljust(8192))
    write("former-name", b"")
    os.symlink("short-target", "short")
    os.symlink("long-target" * 300, "long")
    os.setxattr("overwritten", "user.small", b"small-attribute")
    os.setxattr("kept", "user.large", b"large-attribute" * 200)
else:
    write("overwritten", b"." * 16)
    with open("punched", "r+b") as file:
        if ctypes.CDLL(None).fallocate(file.fileno(), 3, ctypes.c_long(50), ctypes.c_long(100)): write("punched", bytes(100), 50)
    os.rename("former-name", "renamed")
    os.remove("short"), os.remove("long")
    os.removexattr("overwritten", "user.small")
    os.setxattr("kept", "user.large", b"shorter")
`

func TestAnExportHoldsNothingThatWasReplaced(t *testing.T) {
	onlyOnGVisor(t, "metadata without remains of what was deleted")
	const marks = "live-data overwritten-data punched-data former-name short-target long-target small-attribute large-attribute"
	s := startServer(t)
	b := s.box(usual)
	b.run("python3 -c '" + reviser + "' mark")
	equal(t, marksIn(s.exportWith(b.snapshot("").ID, ramet.ExportOptions{}), marks), strings.Fields(marks))
	b.run("python3 -c '" + reviser + "' revise")
	equal(t, marksIn(s.exportWith(b.snapshot("").ID, ramet.ExportOptions{}), marks), []string{"live-data"})
}
