package vmm

import (
	"bufio"
	"io"
	"os"

	"ramet/internal/storage/volume/calls"
)

// carryChannel joins the server's pipes to the agent's port. It ends with the vmm.
func (q *qemu) carryChannel(fromHost, toHost *os.File) {
	// As plain readers and writers, since splicing between them would take a pipe more.
	carry := func(to io.Writer, from io.Reader) {
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 64<<10))
	}
	q.toHost = toHost // It stays open, so that the server hears of the end only once die has said why.
	go carry(q.channel, fromHost)
	go carry(toHost, q.channel)
}

// carryCalls passes the guest's calls on volumes to whichever server there is.
func (v *vmm) carryCalls(port *os.File) {
	in := bufio.NewReader(port)
	var receiving, sending, data []byte
	for {
		var request calls.Request
		if err := request.Read(in, &receiving); err != nil {
			return
		}
		if data == nil {
			// Most guests never make a call.
			data = make([]byte, calls.MaxData)
		}
		reply := v.volumes.Call(&request, data)
		reply.CloseDescriptors() // No honest microVM asks for any.
		sending = reply.Append(sending[:0])
		if _, err := port.Write(sending); err != nil {
			return
		}
	}
}
