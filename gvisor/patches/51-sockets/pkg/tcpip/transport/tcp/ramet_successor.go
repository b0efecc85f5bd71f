package tcp

import "gvisor.dev/gvisor/pkg/tcpip"

// Successor returns a new endpoint with e's options and wait queue, if e's connect has failed. Otherwise it returns nil.
//
// Linux lets a program connect such a socket again. Timers and segments of the failed attempt
// may still be on their way to e, so e itself cannot be used for that.
func (e *Endpoint) Successor() *Endpoint {
	e.LockUser()
	defer e.UnlockUser()
	if e.EndpointState() != StateError || e.snd != nil || e.closed {
		return nil
	}
	n := newEndpoint(e.stack, e.protocol, e.NetProto, e.waiterQueue)
	n.owner = e.owner
	n.cc = e.cc
	n.ccSetBySockOpt = e.ccSetBySockOpt
	n.userTimeout = e.userTimeout
	n.userMSS = e.userMSS
	n.maxSynRetries = e.maxSynRetries
	n.windowClamp = e.windowClamp
	n.tcpLingerTimeout = e.tcpLingerTimeout
	n.deferAccept = e.deferAccept
	n.ipv4TTL = e.ipv4TTL
	n.ipv6HopLimit = e.ipv6HopLimit
	n.sendTOS = e.sendTOS
	n.pmtud = e.pmtud
	n.sndQueueInfo.AutoTuneSndBufDisabled.Store(e.sndQueueInfo.AutoTuneSndBufDisabled.Load())

	e.rcvQueueMu.Lock()
	n.RcvAutoParams.Disabled = e.RcvAutoParams.Disabled
	e.rcvQueueMu.Unlock()

	e.keepalive.Lock()
	n.keepalive.idle = e.keepalive.idle
	n.keepalive.interval = e.keepalive.interval
	n.keepalive.count = e.keepalive.count
	e.keepalive.Unlock()
	return n
}

// CopyOptionsFrom gives a successor the options whose setters take its lock.
func (e *Endpoint) CopyOptionsFrom(old *Endpoint) tcpip.Error {
	from := &old.ops
	e.ops.SetReuseAddress(from.GetReuseAddress())
	e.ops.SetReusePort(from.GetReusePort())
	e.ops.SetKeepAlive(from.GetKeepAlive())
	e.ops.SetV6Only(from.GetV6Only())
	e.ops.SetQuickAck(from.GetQuickAck())
	e.ops.SetDelayOptionNoNotify(from.GetDelayOption())
	e.ops.SetCorkOption(from.GetCorkOption())
	e.ops.SetIPv4RecvError(from.GetIPv4RecvError())
	e.ops.SetIPv6RecvError(from.GetIPv6RecvError())
	e.ops.SetLinger(from.GetLinger())
	e.ops.SetMark(from.GetMark())
	e.ops.SetSendBufferSize(from.GetSendBufferSize(), false /* notify */)
	e.ops.SetReceiveBufferSize(from.GetReceiveBufferSize(), false /* notify */)
	return e.ops.SetBindToDevice(from.GetBindToDevice())
}
