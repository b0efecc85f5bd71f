package netstack

import (
	"math"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/socket/netlink/nlmsg"
	"gvisor.dev/gvisor/pkg/syserr"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/link/packetsocket"
	"gvisor.dev/gvisor/pkg/tcpip/link/veth"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// linkRequest describes one new device.
type linkRequest struct {
	kind       string
	message    linux.InterfaceInfoMessage
	attributes attributes
}

// createLink makes a device as Linux does: in the namespace that the request names, and down unless it says otherwise.
func (s *Stack) createLink(ctx context.Context, message linux.InterfaceInfoMessage, link attributes) *syserr.Error {
	kind, data, err := kindAndData(link)
	if err != nil {
		return err
	}
	request := linkRequest{kind: kind, message: message, attributes: link}
	switch kind {
	case "":
		return syserr.ErrInvalidArgument
	case "bridge":
		return s.addLink(ctx, request, stack.NewBridgeEndpoint(defaultMTU))
	case "dummy": // It is a veth whose peer leads nowhere.
		end, _ := veth.NewPair(defaultMTU, veth.DefaultBacklogSize)
		return s.addLink(ctx, request, withEthernet(end))
	case "veth":
		return s.createVeth(ctx, request, data[linux.VETH_INFO_PEER])
	}
	return syserr.ErrNotSupported
}

func withEthernet(end *veth.Endpoint) stack.LinkEndpoint {
	return packetsocket.New(ethernet.NewWithNetworkMTU(end))
}

func (s *Stack) createVeth(ctx context.Context, request linkRequest, encodedPeer []byte) *syserr.Error {
	peerRequest, err := parsePeer(encodedPeer)
	if err != nil {
		return err
	}
	end, peer := veth.NewPair(defaultMTU, veth.DefaultBacklogSize)
	if err := s.addLink(ctx, request, withEthernet(end)); err != nil {
		return err
	}
	if err := s.addLink(ctx, peerRequest, withEthernet(peer)); err != nil {
		peer.Close() // This removes the first end.
		return err
	}
	return nil
}

func parsePeer(encoded []byte) (linkRequest, *syserr.Error) {
	peer := linkRequest{kind: "veth"}
	if encoded == nil {
		return peer, nil
	}
	if len(encoded) < peer.message.SizeBytes() {
		return peer, syserr.ErrInvalidArgument
	}
	rest := peer.message.UnmarshalBytes(encoded)
	link, ok := nlmsg.AttrsView(rest).Parse()
	if !ok {
		return peer, syserr.ErrInvalidArgument
	}
	peer.attributes = link
	return peer, checkLinkAttributes(link)
}

func (s *Stack) addLink(ctx context.Context, request linkRequest, endpoint stack.LinkEndpoint) *syserr.Error {
	namespace, err := targetNamespace(ctx, request.attributes)
	if err != nil {
		return err
	}
	if namespace != nil {
		defer namespace.DecRef(ctx)
		s = namespace.Stack().(*Stack)
	}
	s.linkMu.Lock()
	defer s.linkMu.Unlock()
	name := request.attributes[linux.IFLA_IFNAME]
	options := stack.NICOptions{
		Name:               name.String(),
		Kind:               request.kind,
		Disabled:           true,
		Multicast:          true,
		DeliverLinkPackets: request.kind == "bridge",
		MinMTU:             header.IPv4MinimumMTU,
		MaxMTU:             math.MaxUint16,
	}
	if options.Name == "" {
		options.Name = s.allocDeviceName(request.kind, nil)
		delete(request.attributes, linux.IFLA_IFNAME)
	}
	id := s.Stack.NextNICID()
	if err := s.Stack.CreateNICWithOptions(id, endpoint, options); err != nil {
		return syserr.TranslateNetstackError(err)
	}
	s.sendChangeEvent(ctx, id)
	// A new device has flags that the request need not repeat.
	flags := request.message.Flags
	change := request.message.Change
	if change == 0 {
		change = flags
	}
	if err := s.setLinkLocked(ctx, id, request.attributes, flags, change, nil); err != nil {
		_ = s.Stack.RemoveNIC(id)
		return err
	}
	return nil
}
