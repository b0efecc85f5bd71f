package protocol

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestReplyThatIsTooLargeFailsOnlyItsRequest(t *testing.T) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	server, _ := NewConn(ends[0])
	sentry, _ := NewConn(ends[1])
	defer server.Close()
	go func() {
		defer sentry.Close()
		handle := func(request *SentryRequest, _ []int, reply *SentryReply) ([]int, error) {
			reply.Layers = make([]Layer, request.CPUs)
			return nil, nil
		}
		_ = Server{Handle: handle}.serve(sentry)
	}()
	for _, layers := range []int{maxMessageBytes, 1} {
		var reply SentryReply
		if err := server.Send(SentryRequest{Version: Version, Serial: 7, Op: OpSave, CPUs: layers}); err != nil {
			t.Fatal(err)
		}
		if _, err := server.Receive(&reply); err != nil || reply.Serial != 7 || strings.Contains(reply.Error, "too large") != (layers > 1) {
			t.Fatalf("with %d layers: %+v, %v", layers, reply, err)
		}
	}
}
