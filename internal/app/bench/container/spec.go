package container

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
)

// spec is what differs between the OCI specs of containers.
type spec struct {
	id          string
	cpus        int
	annotations map[string]string
}

type object = map[string]any

// environment is that of a sandbox's commands.
var environment = []string{
	"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
	"HOME=/home/user",
	"LANG=C.UTF-8",
	"LOGNAME=user",
	"USER=user",
	"SHELL=/bin/bash",
}

// fileCapabilities let root unpack an archive anywhere.
var fileCapabilities = []string{"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER"}

// firstProcess names the loopback address, as a sandbox does, and then only reaps orphans.
const firstProcess = "echo 127.0.0.1 localhost bench >/etc/hosts; sleep infinity & wait"

func newSpec(id string, cpus int) *spec { return &spec{id: id, cpus: cpus} }

func (s *spec) write(bundle string) error {
	content, err := json.Marshal(object{
		"ociVersion":  "1.0.0",
		"hostname":    "bench",
		"root":        object{"path": "rootfs"},
		"annotations": s.annotations,
		"process": object{
			"args":         []string{"bash", "-c", firstProcess},
			"cwd":          "/home/user",
			"env":          environment,
			"capabilities": object{"bounding": fileCapabilities, "effective": fileCapabilities, "permitted": fileCapabilities},
			"rlimits":      []object{{"type": "RLIMIT_NOFILE", "soft": 4096, "hard": 4096}},
		},
		"mounts": []object{
			{"destination": "/proc", "type": "proc", "source": "proc"},
			{"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": []string{"ro"}},
			{"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": []string{"mode=755"}},
			{"destination": "/dev/pts", "type": "devpts", "source": "devpts", "options": []string{"newinstance", "ptmxmode=0666"}},
			{"destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": []string{"mode=1777"}},
		},
		"linux": object{
			"cgroupsPath": "/" + s.id,
			"resources":   s.resources(),
			"namespaces":  []object{{"type": "pid"}, {"type": "network"}, {"type": "ipc"}, {"type": "uts"}, {"type": "mount"}},
		},
	})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(bundle, "config.json"), content, 0o600)
}

// resources limits CPU time as a server does for a sandbox, which has no quota if it may use every CPU.
func (s *spec) resources() object {
	const period = 100_000
	if s.cpus >= runtime.NumCPU() {
		return object{}
	}
	return object{"cpu": object{"quota": s.cpus * period, "period": period}}
}
