package test

import (
	_ "embed"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

//go:embed testdata/devices.sh
var devicesScript string

func TestNetworksInsideAreAsOnLinux(t *testing.T) {
	onlyOnGVisor(t, savedNetworks)
	b := startServer(t).box(usual)
	b.addNetworkTools()
	checks := map[string]string{
		"new_namespace":     "lo: <LOOPBACK>\n127.0.0.1/8\n0\n",
		"wrong_devices":     strings.Repeat("refused\n", 4),
		"many_devices":      "31\n",
		"own_settings":      "1\n1\n4096\nrefused\n99\n",
		"own_files":         "1400\n02:00:00:00:00:07\ndown\n[['00000000000000000000000001000000:1234', '07']]\n[['0100007F:4321', '0A']]\n[]\n[]\n1\n",
		"listed_rules":      "-P FORWARD ACCEPT\n-A FORWARD ! -i bridge -m addrtype --dst-type LOCAL -j REJECT --reject-with icmp-admin-prohibited\nfilter\n",
		"routing":           "10.1.0.2\n10.2.0.1 4000\n10.1.0.2\n",
		"pings":             "0 4020\n",
		"device_addresses":  `(2054, 0, 1, b'\x02\x00\x00\x00\x00\x07')` + "\n10.1.0.255\n0.0.0.0\n",
		"raw_sockets":       "3\n",
		"damaged_input 300": "alive\n",
		"unenforced":        strings.Repeat("refused\n", 5),
	}
	commands := make(map[string]string)
	for function := range checks {
		argv := []string{"unshare", "--net", "--mount", "bash", "-uc", devicesScript + function}
		commands[function] = b.start(ramet.Command{User: "root", Argv: argv})
	}
	for function, want := range checks {
		t.Run(function, func(t *testing.T) {
			result := b.finish(commands[function])
			equal(t, result.Stdout+result.Stderr, want)
		})
	}
}
