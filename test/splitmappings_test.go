package test

import (
	"testing"

	ramet "ramet/sdk/go"
)

// splitMappings maps a file whole, and splits the file's set of mappings with others that come and go. It then truncates the file,
// and prints how many pages of the first mapping a system call can still read.
const splitMappings = `
import mmap, os, sys
PAGE, pages = mmap.PAGESIZE, int(sys.argv[1])
file = os.open("mapped", os.O_RDWR | os.O_CREAT | os.O_TRUNC)
sink = os.open("sink", os.O_WRONLY | os.O_CREAT)
os.write(file, b"x" * pages * PAGE)
whole = memoryview(mmap.mmap(file, pages * PAGE))

def is_readable(page):
    try:
        return os.write(sink, whole[page * PAGE:page * PAGE + 1]) == 1
    except OSError:
        return False

for page in range(0, pages, 2):
    mmap.mmap(file, PAGE, offset=page * PAGE).close()
before = sum(map(is_readable, range(pages)))
os.truncate(file, 3 * PAGE)
print(before, sum(map(is_readable, range(pages))))
`

// The sentry merges the segments of a set only once there are many, so one size stays below that number, and one passes it.
func TestTruncationReachesSplitMappings(t *testing.T) {
	b := startServer(t).box(ramet.CreateOptions{})
	for _, pages := range []string{"8", "64"} {
		result := b.exec(ramet.Command{Argv: []string{"python3", "-c", splitMappings, pages}})
		equal(t, result.Stdout+result.Stderr, pages+" 3\n")
	}
}
