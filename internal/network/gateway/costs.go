package gateway

import (
	"fmt"
	"net/http"
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
)

// These amounts are claimed ahead, for goroutines, buffers and whatever else cannot be measured. The measured queues come on top.
var (
	connectionCost = budget.Amount{budget.Memory: 192 << 10, budget.Descriptors: 1}
	udpFlowCost    = budget.Amount{budget.Memory: 32 << 10, budget.Descriptors: 1, budget.UDPPorts: 1}
	lookupCost     = budget.Amount{budget.Memory: 32 << 10, budget.Descriptors: 1, budget.UDPPorts: 1}
	// A look-up over TCP has a connection's buffers too.
	tcpLookupCost = budget.Amount{budget.Memory: 192 << 10, budget.Descriptors: 1, budget.UDPPorts: 1}
	// relayCost is for TLS and HTTP at both ends.
	relayCost = budget.Amount{budget.Memory: 128 << 10}
)

const (
	requestBytes = 96 << 10
	// fieldBytes is what a header's field takes besides its text.
	fieldBytes = 128
	// headerGrowth is how many times its size on the wire a header of the shortest fields takes.
	headerGrowth = 20
	// bytesPerConnection lets each of a sandbox's connections have a request in progress.
	bytesPerConnection = 768 << 10
)

// maxBytesFor returns a sandbox's budget, which grows if the operator allows it more connections.
func maxBytesFor(limits traffic.Limits) int64 {
	return bytesPerConnection * int64(max(limits.Connections, traffic.DefaultConnections))
}

// configBytes estimates the memory of a config's rules and secrets once they are compiled.
func configBytes(config *control.NetworkConfig) int64 {
	bytes := textBytes(config.Lists.Allow, config.Lists.Deny, config.Ceiling.Allow, config.Ceiling.Deny, config.Ceiling.Open)
	for _, s := range config.Secrets {
		bytes += int64(len(s.Value))
		bytes += textBytes(s.Hidden)
		bytes += 2 * textBytes(s.Hosts, s.Except) // A secret keeps its hosts as text and as rules.
	}
	return bytes
}

func textBytes(lists ...[]string) (bytes int64) {
	const bytesPerText = 64 // A compiled rule takes this much besides its name.
	for _, list := range lists {
		for _, text := range list {
			bytes += bytesPerText + int64(len(text))
		}
	}
	return bytes
}

func requestCost(request *http.Request) budget.Amount {
	cost := messageCost(request.Header, request.ProtoMajor, request.ContentLength)
	cost[budget.Memory] += requestBytes + 4*int64(len(request.RequestURI)) // The target is copied as it is parsed and passed on.
	return cost
}

// messageCost covers the header of a request or a response, and the part of its body that HTTP/2 receives before it is read.
func messageCost(header http.Header, protoMajor int, contentLength int64) budget.Amount {
	var bytes int64
	for name, values := range header {
		for _, value := range values {
			bytes += int64(fieldBytes + len(name) + len(value))
		}
	}
	switch {
	case protoMajor == 1: // An unread body waits in the socket, whose queue is measured.
	case contentLength < 0:
		bytes += streamWindow
	default:
		bytes += min(contentLength, streamWindow)
	}
	return budget.Amount{budget.Memory: bytes}
}

// hostCapacity returns the descriptors and ports that there are to divide. It reads files, so it comes before the jail.
func hostCapacity() (budget.Amount, error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return budget.Amount{}, fmt.Errorf("read the limit of open files: %w", err)
	}
	first, last := 32768, 60999
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"); err == nil {
		_, _ = fmt.Sscan(string(text), &first, &last) // Linux's default stands otherwise.
	}
	// The virtual links get the other descriptors, and the host's own programs the other ports.
	return budget.Amount{budget.Descriptors: int64(files.Cur / 4 * 3), budget.UDPPorts: int64(last-first) / 2}, nil
}
