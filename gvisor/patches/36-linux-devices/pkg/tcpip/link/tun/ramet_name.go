package tun

import (
	"strconv"
	"strings"

	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// chooseName puts the lowest free number in place of a "%d". An empty name stands for the prefix and a number.
func chooseName(s *stack.Stack, name, prefix string) string {
	if name == "" {
		name = prefix + "%d"
	}
	before, after, isPattern := strings.Cut(name, "%d")
	if !isPattern {
		return name
	}
	for number := 0; ; number++ {
		name = before + strconv.Itoa(number) + after
		if s.NICByName(name) == 0 {
			return name
		}
	}
}
