//go:build docker

package test

import (
	"strconv"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

func TestDockerLimits(t *testing.T) {
	b := startDockerServer(t).dockerBox(ramet.CreateOptions{CPUs: 2, Env: map[string]string{"IMAGE": busyboxImage}})
	b.run("docker pull --quiet $IMAGE")
	b.subtest("options", dockerOptionsReachTheCgroup)
	b.subtest("fork", dockerLimitsHoldInAFork)
}

func dockerOptionsReachTheCgroup(t *testing.T, b *box) {
	result := b.exec(ramet.Command{Line: `
		docker run --rm --network none --memory 64m --memory-reservation 32m --cpus 0.5 --cpuset-cpus 1 --pids-limit 2 $IMAGE \
			sh -c 'cd /sys/fs/cgroup; cat memory.max memory.swap.max memory.low cpu.max; nproc; sleep 9 & sleep 9 & wait'`})
	equal(t, result.Stdout, "67108864\n67108864\n33554432\n50000 100000\n1\n")
	contains(t, result.Stderr, "can't fork")
	equal(t, strings.Contains(result.Stderr, "WARNING"), false)
}

func dockerLimitsHoldInAFork(t *testing.T, parent *box) {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	parent.run(`
		docker run --detach --network none --name kept --memory 48m $IMAGE \
			sh -c 'head -c 20971520 /dev/zero >/dev/shm/held; until [ -e /go ]; do sleep 0.1; done; exec dd if=/dev/zero of=/dev/null bs=32M count=1'
		docker run --detach --network none --name slow --cpus 0.1 $IMAGE sh -c 'while :; do :; done'`)
	parent.await("docker exec kept grep -x 'shmem 20971520' /sys/fs/cgroup/memory.stat")
	parent.run("docker pause slow")
	child := parent.fork(1)[0]
	parent.run("docker rm --force slow")

	equal(t, child.run("docker exec kept "+bootID), child.run(bootID))
	equal(t, child.run(bootID) == parent.run(bootID), false)
	used, limit, _ := strings.Cut(child.run("docker stats --no-stream --format '{{.MemUsage}}' kept"), "MiB / ")
	equal(t, limit, "48MiB")
	usedMiB, err := strconv.ParseFloat(used, 64)
	must(t, err)
	equal(t, usedMiB >= 20 && usedMiB < 30, true)

	child.run("docker exec --detach kept touch /go")
	equal(t, child.run("docker wait kept"), "137")
	child.await("docker inspect --format '{{.State.OOMKilled}}' kept | grep true")
	equal(t, parent.run("docker inspect --format '{{.State.Status}} {{.State.OOMKilled}}' kept"), "running false")

	equal(t, child.run("docker inspect --format '{{.State.Status}}' slow"), "paused")
	child.run("docker unpause slow")
	child.await(`docker stats --no-stream --format '{{.CPUPerc}}' slow | awk '{ exit !($1 + 0 > 2 && $1 + 0 < 25) }'`)
}
