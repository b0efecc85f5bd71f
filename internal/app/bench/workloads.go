package bench

import (
	"fmt"
	"strings"
)

// A workload is work that runs in the same way on every side. Its lines run in the user's home, and fail with their first failed command.
type workload struct {
	name string
	// archive is a tar in the directory Options.Projects, with the files that the workload needs beyond the template's.
	archive string
	// setUp runs once, reset before each sample, and check after each. None of them is timed.
	setUp, reset, check string
	// line is timed, and must print want.
	line, want string
	// copies is the number of machines that run the line at once, and busyNeighbours that of others which only compute meanwhile.
	copies, busyNeighbours int
	turns                  int
	// target is the most that a sandbox should take, as a multiple of the host's time. It is zero if there is none.
	target float64
}

// loopTurns is the number of samples of a small loop.
const loopTurns = 5

// repeated returns a line that runs a body for each i from 1 to count.
func repeated(count int, body string) string {
	return fmt.Sprintf("for ((i = 1; i <= %d; i++)); do %s; done", count, body)
}

func startProcesses(count int) workload {
	return workload{
		name:   fmt.Sprintf("start %d processes", count),
		line:   repeated(count, "/bin/true") + "; echo started $((i - 1))",
		want:   fmt.Sprintf("started %d", count),
		copies: 1,
		turns:  loopTurns,
		target: 4,
	}
}

func processesWorkload(r *run) workload { return startProcesses(r.scaled(200)) }

func parallelProcessesWorkload(r *run) workload {
	w := startProcesses(r.scaled(100))
	w.name += " in each of six at once"
	w.copies = 6
	w.turns = 3
	return w
}

func contendedProcessesWorkload(r *run) workload {
	w := startProcesses(r.scaled(100))
	w.name += " beside four that only compute"
	w.busyNeighbours = 4
	w.turns = 3
	w.target = 0
	return w
}

func pipelinesWorkload(r *run) workload {
	count := r.scaled(60)
	return workload{
		name:   fmt.Sprintf("%d shell pipelines", count),
		line:   repeated(count, `x=$(echo "a b$i" | sed s/b/c/ | cut -d ' ' -f 2); [ "$x" = "c$i" ]`) + "; echo $x",
		want:   fmt.Sprintf("c%d", count),
		copies: 1,
		turns:  loopTurns,
		target: 5.5,
	}
}

func gitWorkload(r *run) workload {
	count := r.scaled(25)
	return workload{
		name:   fmt.Sprintf("git add and commit, %d times", count),
		setUp:  "git config --global user.name Bench; git config --global user.email bench@example.com",
		reset:  "rm -rf repository; git init --quiet repository",
		line:   "cd repository; " + repeated(count, `echo $i >file$i; git add .; git commit --quiet --message "Add file $i"`),
		check:  fmt.Sprintf(`cd repository; git fsck; [ "$(git rev-list --count HEAD) $(git ls-files | wc -l)" = "%[1]d %[1]d" ]`, count),
		copies: 1,
		turns:  loopTurns,
		target: 3.5,
	}
}

func statWorkload(r *run) workload {
	count := r.scaled(50_000)
	program := strings.Join([]string{
		"import os",
		fmt.Sprintf("print(sum(os.stat('/etc/passwd').st_nlink for _ in range(%d)), 'links')", count),
	}, "\n")
	return workload{
		name:   fmt.Sprintf("%d times stat from Python", count),
		line:   "python3 -c " + shellQuoted(program),
		want:   fmt.Sprintf("%d links", count),
		copies: 1,
		turns:  loopTurns,
		target: 2,
	}
}
