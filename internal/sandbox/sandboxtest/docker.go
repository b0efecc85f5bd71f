package sandboxtest

import (
	"slices"

	"ramet/internal/guest"
	"ramet/internal/guest/docker"
)

// These files show what the fake Docker has done.
const (
	// DockerImagesFile is on the disk, and has the name of the machine that loaded a stack's images.
	DockerImagesFile = "/docker-images"
	// DockerDaemonFile and DockerStackFile are in memory.
	DockerDaemonFile = memoryDir + "/docker-daemon"
	DockerStackFile  = memoryDir + "/docker-stack"
)

// dockerLines has a line of the fake shell for each action of package docker.
var dockerLines = map[string]string{
	"load":   "hostname > " + DockerImagesFile,
	"start":  "echo up > " + DockerDaemonFile,
	"up":     "cat " + DockerDaemonFile + " > " + DockerStackFile,
	"report": "echo the containers' logs",
}

// dockerAction returns an empty string for a command that is not of package docker.
func dockerAction(command guest.Command) string {
	i := slices.Index(command.Argv, docker.Program)
	if i < 0 {
		return ""
	}
	return command.Argv[i+2]
}

// fakeDocker returns the line that stands for an action. Its call in [Faults] is "Docker." and the action's name.
func (m *Machine) fakeDocker(action string) (line string) {
	m.mu.Lock()
	_, err := m.state.lookup(DockerImagesFile)
	m.mu.Unlock()
	if action == "load" && err == nil {
		return "true"
	}
	if err := m.faults.enter("Docker." + action); err != nil {
		return "echo " + err.Error() + "; exit 1"
	}
	if action == "start" {
		_ = m.addProcess(guest.Command{ID: "dockerd", Line: "sleep 999999"}) // Without a fingerprint it cannot fail.
	}
	return dockerLines[action]
}
