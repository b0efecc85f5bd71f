package bench

import (
	"strconv"

	ramet "ramet/sdk/go"
)

// holder is a program that keeps a heap and a file. On request it proves that both are there, dirties 1 MiB, or watches for stalls.
const holder = `
import os, sys, time
size = int(sys.argv[1]) << 20
heap = bytearray(b"h") * (size + 1)
with open("data", "wb") as file:
    for _ in range(size >> 20): file.write(b"f" * (1 << 20))
    file.write(b"f")
data = os.open("data", os.O_RDONLY)
while True:
    with open("in") as request: word = request.read().strip()
    answer = chr(heap[size]) + os.pread(data, 1, size).decode()
    if word == "dirty": heap[:1 << 20] = os.urandom(1 << 20)
    if word == "watch":
        open("watching", "w").close()
        longest, last = 0, time.time()
        while not os.path.exists("stop"):
            time.sleep(0.001)
            longest, last = max(longest, time.time() - last), time.time()
        os.remove("stop"); os.remove("watching")
        answer = str(longest * 1000)
    with open("out", "w") as out: out.write(answer + "\n")
`

// askHolder returns a shell line that sends the holder a request, and prints its response.
func askHolder(request string) string {
	return "echo " + request + " >in; read -r answer <out; echo $answer"
}

// checkHolder checks that a sandbox has the holder's heap and file.
func checkHolder(r *run, sandbox *ramet.Sandbox) error {
	return r.expect(sandbox, askHolder("check"), "hf\n")
}

// withParent calls measure with a new sandbox that holds mib of heap, and as much in a file.
func withParent(r *run, series *Series, mib int, measure func(*ramet.Sandbox)) {
	r.with(series, ramet.CreateOptions{MemoryMiB: 1536}, func(parent *ramet.Sandbox) {
		if err := startHolder(r, parent, r.scaled(mib)); err != nil {
			series.add(0, err)
			return
		}
		r.sleep(r.options.Settle / 6)
		measure(parent)
	})
}

func startHolder(r *run, sandbox *ramet.Sandbox, mib int) error {
	if err := r.expect(sandbox, "mkfifo in out", ""); err != nil {
		return err
	}
	if _, err := sandbox.Start(r.ctx, ramet.Command{Argv: []string{"python3", "-c", holder, strconv.Itoa(mib)}}); err != nil {
		return err
	}
	return checkHolder(r, sandbox)
}
