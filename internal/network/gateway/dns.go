package gateway

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/traffic"
)

const (
	// maxLookups bounds the look-ups that one sandbox has in progress.
	maxLookups = 128
	// maxQueryBytes is more than any real query takes. Compressed names unpack to a hundred times their size.
	maxQueryBytes = 4 << 10
	// dnsIdleTimeout is how long a TCP connection may take for one query and its reply.
	dnsIdleTimeout = 30 * time.Second
)

// isForResolver is true of every DNS server outside the private network. A guest could otherwise ask one about a forbidden name.
func isForResolver(destination netip.AddrPort) bool {
	return destination.Port() == 53 && !memberRange.Contains(destination.Addr())
}

var errTooManyLookups = errors.New("the sandbox is at its limit of look-ups")

// lookup is a query in progress, or a TCP connection that carries queries.
type lookup struct {
	link *virtualLink
	// ctx ends if the claim is evicted.
	ctx    context.Context
	cancel context.CancelCauseFunc
	claim  *budget.Claim
}

func (l *virtualLink) beginLookup(cost budget.Amount) (*lookup, error) {
	if l.lookups.Add(1) > maxLookups {
		l.lookups.Add(-1)
		return nil, errTooManyLookups
	}
	ctx, cancel := context.WithCancelCause(l.ctx)
	claim, err := l.account.Take(cost, cancel)
	if err != nil {
		l.log(traffic.Destination{Protocol: traffic.DNS, Outcome: traffic.Refused, Reason: err.Error()}, traffic.Amount{Count: 1})
		cancel(nil)
		l.lookups.Add(-1)
		return nil, err
	}
	return &lookup{link: l, ctx: ctx, cancel: cancel, claim: claim}, nil
}

func (q *lookup) end() {
	q.cancel(nil)
	q.claim.Release()
	q.link.lookups.Add(-1)
}

// serveDNSOverUDP replies to one query in the background.
func (l *virtualLink) serveDNSOverUDP(key udpKey, query []byte) {
	lookup, err := l.beginLookup(lookupCost)
	if errors.Is(err, errTooManyLookups) {
		return // The guest asks again, and by then the other look-ups have ended.
	}
	if err != nil {
		l.sendServerFailure(key, query)
		return
	}
	go func() {
		defer lookup.end()
		if reply := l.replyTo(lookup.ctx, query, traffic.UDP); reply != nil {
			l.sendDatagram(key, reply)
		}
	}()
}

// sendServerFailure spares the guest's program the timeouts of its resolver.
func (l *virtualLink) sendServerFailure(key udpKey, raw []byte) {
	query, ok := parseQuery(raw)
	if !ok {
		return
	}
	packed, err := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure).Pack()
	if err != nil {
		return
	}
	l.sendDatagram(key, packed)
}

// serveDNSOverTCP accepts a connection, and replies to its queries in turn.
func (l *virtualLink) serveDNSOverTCP(request *tcp.ForwarderRequest) {
	lookup, err := l.beginLookup(tcpLookupCost)
	if err != nil {
		refuse(request)
		return
	}
	defer lookup.end()
	guest := l.completeHandshake(request, lookup.claim, lookupBuffer)
	if guest == nil {
		return
	}
	defer guest.Reset()
	stop := context.AfterFunc(lookup.ctx, guest.Reset)
	defer stop()

	conn := &dns.Conn{Conn: guest}
	for {
		if err := guest.SetDeadline(time.Now().Add(dnsIdleTimeout)); err != nil {
			return
		}
		query, err := conn.ReadMsgHeader(nil)
		if err != nil {
			return
		}
		reply := l.replyTo(lookup.ctx, query, traffic.TCP)
		if reply == nil {
			return
		}
		if _, err := conn.Write(reply); err != nil {
			return
		}
	}
}

func parseQuery(raw []byte) (query *dns.Msg, ok bool) {
	if len(raw) > maxQueryBytes {
		return nil, false
	}
	query = new(dns.Msg)
	if err := query.Unpack(raw); err != nil {
		return nil, false
	}
	return query, !query.Response
}

// replyTo returns the packed reply, or nil for a message that is no query.
func (l *virtualLink) replyTo(ctx context.Context, raw []byte, transport traffic.Protocol) []byte {
	query, ok := parseQuery(raw)
	if !ok {
		return nil
	}
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	reply.Compress = true
	// The options are read before the look-up, so that the query can be freed during the wait.
	maxDatagramSize := dns.MinMsgSize
	if options := query.IsEdns0(); options != nil {
		maxDatagramSize = min(int(options.UDPSize()), dns.DefaultMsgSize)
		reply.SetEdns0(dns.DefaultMsgSize, false)
	}
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || query.Question[0].Qclass != dns.ClassINET {
		reply.Rcode = dns.RcodeNotImplemented
	} else {
		reply.Answer, reply.Rcode = l.resolve(ctx, query.Question[0].Name, query.Question[0].Qtype)
	}
	if transport == traffic.UDP {
		reply.Truncate(maxDatagramSize)
	}
	packed, _ := reply.Pack()   // A reply that cannot be packed is not sent.
	return slices.Clone(packed) // The original array has room for the uncompressed reply.
}
