package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

const (
	// maxLookups bounds those that one sandbox has in progress.
	maxLookups = 128
	// ownTTL is for the answers that the gateway makes up.
	ownTTL = 5
	// maxQuery is past any real one. Compressed names unpack to a hundred times their size.
	maxQuery = 4 << 10
)

// isForResolver takes in any server outside, or a guest could ask that about a forbidden name.
func isForResolver(asked netip.AddrPort) bool {
	return asked.Port() == 53 && !linkRange.Contains(asked.Addr())
}

var errTooManyLookups = errors.New("the sandbox is at its limit of look-ups")

// lookup is a question in progress, or a TCP connection for some.
type lookup struct {
	// ctx ends with an eviction.
	ctx   context.Context
	claim *budget.Claim
	end   func()
}

func (c *cable) beginLookup(cost budget.Amount) (lookup, error) {
	if c.lookups.Add(1) > maxLookups {
		c.lookups.Add(-1)
		return lookup{}, errTooManyLookups
	}
	ctx, cancel := context.WithCancelCause(c.ctx)
	claim, err := c.account.Take(cost, cancel)
	if err != nil {
		c.record(traffic.Destination{Protocol: traffic.DNS, Outcome: traffic.Refused, Reason: err.Error()}, traffic.Amount{Count: 1})
		cancel(nil)
		c.lookups.Add(-1)
		return lookup{}, err
	}
	end := func() {
		cancel(nil)
		claim.Release()
		c.lookups.Add(-1)
	}
	return lookup{ctx: ctx, claim: claim, end: end}, nil
}

// sendFailure spares the guest's program its resolver's timeouts.
func (c *cable) sendFailure(between ends, raw []byte) {
	var query dns.Msg
	if len(raw) > maxQuery || query.Unpack(raw) != nil || query.Response {
		return
	}
	if packed, err := new(dns.Msg).SetRcode(&query, dns.RcodeServerFailure).Pack(); err == nil {
		c.sendDatagram(between, packed)
	}
}

func (c *cable) takeLookup(between ends, query []byte) {
	l, err := c.beginLookup(lookupCost)
	if errors.Is(err, errTooManyLookups) {
		return // The guest asks again, when those in progress have ended.
	}
	if err != nil {
		c.sendFailure(between, query)
		return
	}
	go func() {
		defer l.end()
		if reply := c.answer(l.ctx, query, true); reply != nil {
			c.sendDatagram(between, reply)
		}
	}()
}

func (c *cable) acceptLookups(request *tcp.ForwarderRequest) {
	l, err := c.beginLookup(streamLookupCost)
	if err != nil {
		request.Complete(true)
		return
	}
	defer l.end()
	inner := c.complete(request, l.claim, lookupBuffer)
	if inner == nil {
		return
	}
	defer inner.Reset()
	defer context.AfterFunc(l.ctx, inner.Reset)()
	for conn := (&dns.Conn{Conn: inner}); inner.SetDeadline(time.Now().Add(30*time.Second)) == nil; {
		query, err := conn.ReadMsgHeader(nil)
		if err != nil {
			return
		}
		if reply := c.answer(l.ctx, query, false); reply == nil {
			return
		} else if _, err := conn.Write(reply); err != nil {
			return
		}
	}
}

// answer returns nil for what is no query.
func (c *cable) answer(ctx context.Context, raw []byte, datagram bool) []byte {
	var query, reply dns.Msg
	if len(raw) > maxQuery || query.Unpack(raw) != nil || query.Response {
		return nil
	}
	reply.SetReply(&query)
	reply.RecursionAvailable, reply.Compress = true, true
	size := dns.MinMsgSize
	if options := query.IsEdns0(); options != nil { // Before the wait, which so keeps nothing of the query.
		size = min(int(options.UDPSize()), dns.DefaultMsgSize)
		reply.SetEdns0(dns.DefaultMsgSize, false)
	}
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || query.Question[0].Qclass != dns.ClassINET {
		reply.Rcode = dns.RcodeNotImplemented
	} else {
		reply.Answer, reply.Rcode = c.lookUp(ctx, query.Question[0].Name, query.Question[0].Qtype)
	}
	if datagram {
		reply.Truncate(size)
	}
	packed, _ := reply.Pack()
	return slices.Clone(packed) // Its array has room for it uncompressed.
}

// lookUp answers a question, and records it. A name that is refused does not exist, which programs take as final.
func (c *cable) lookUp(ctx context.Context, asked string, kind uint16) (records []dns.RR, rcode int) {
	name := egress.CleanName(asked)
	to := traffic.Destination{Protocol: traffic.DNS, Name: name, Outcome: traffic.Allowed}
	own, refusal := c.ownAnswer(name)
	switch {
	case refusal != "":
	case kind == dns.TypeA && own.IsValid():
		records = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: dns.Fqdn(asked), Rrtype: kind, Class: dns.ClassINET, Ttl: ownTTL}, A: own.AsSlice()}}
	// There is no IPv6 route, and HTTPS records would have clients hide the name that they ask for.
	case own.IsValid() || kind == dns.TypeAAAA || kind == dns.TypeHTTPS || kind == dns.TypeSVCB || kind > dns.TypeTKEY && kind <= dns.TypeANY:
		return nil, dns.RcodeSuccess
	default:
		reply, err := c.outside.Load().Ask(ctx, name, kind)
		if err != nil {
			rcode, to.Outcome, to.Reason = dns.RcodeServerFailure, traffic.Failed, upstream.Explain(err)
		} else if records, refusal = c.vet(name, reply.Answer); reply.Rcode != dns.RcodeSuccess {
			rcode, to.Outcome, to.Reason = reply.Rcode, traffic.Failed, dns.RcodeToString[reply.Rcode]
		}
	}
	if refusal != "" {
		records, rcode, to.Outcome, to.Reason = nil, dns.RcodeNameError, traffic.Refused, refusal
	}
	if kind != dns.TypeAAAA { // It comes with each question for an address.
		c.record(to, traffic.Amount{Count: 1})
	}
	return records, rcode
}

// ownAnswer settles the names that no resolver is asked about.
func (c *cable) ownAnswer(name string) (address netip.Addr, refusal string) {
	p := c.plan.Load()
	if name == "" || p.closed != "" {
		return address, cmp.Or(p.closed, "it is not the name of a host")
	}
	if member, found := c.links.find(p.link, name); found {
		return member, ""
	}
	switch {
	case name == egress.HostName:
		return gatewayAddress, ""
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		return egress.HostLoopback, ""
	case !strings.Contains(name, "."):
		return address, "no running sandbox of its link has this name"
	}
	if refusal = cmp.Or(p.policy.CheckName(name), p.checkReverse(name)); refusal == "" && c.outside.Load().ProxyResolves && !p.policy.OpensName(name) {
		address = hashInto(standInRange, name)
		c.names.learn(address, name, time.Now().Add(24*time.Hour))
	}
	return address, refusal
}

// checkReverse keeps the names of closed addresses from a sandbox.
func (p *plan) checkReverse(name string) (refusal string) {
	reversed, is := strings.CutSuffix(name, ".in-addr.arpa")
	address, err := netip.ParseAddr(reversed)
	if !is || err != nil || !address.Is4() {
		return ""
	}
	b := address.As4()
	return p.policy.CheckAnswer("", netip.AddrFrom4([4]byte{b[3], b[2], b[1], b[0]}))
}

// vet drops closed addresses from an answer, and learns the others.
func (c *cable) vet(name string, answer []dns.RR) (kept []dns.RR, refusal string) {
	policy := c.plan.Load().policy
	for _, record := range answer {
		if alias, ok := record.(*dns.CNAME); ok {
			if refusal = policy.CheckAlias(egress.CleanName(alias.Target)); refusal != "" {
				return nil, refusal
			}
		}
	}
	learned := false
	for _, record := range answer {
		if a, ok := record.(*dns.A); ok {
			address, _ := netip.AddrFromSlice(a.A.To4())
			// Loopback is the guest's own, and some public names lead there on purpose.
			closed := policy.CheckAnswer(name, address)
			if !address.IsValid() || linkRange.Contains(address) || standInRange.Contains(address) || (closed != "" && !address.IsLoopback()) {
				refusal = cmp.Or(closed, "it is a reserved address")
				continue
			}
			lasts := min(max(time.Duration(a.Hdr.Ttl)*time.Second, leastMemory), time.Hour)
			c.names.learn(address, name, time.Now().Add(lasts))
			learned = true
		}
		kept = append(kept, record)
	}
	if learned {
		refusal = ""
	}
	return kept, refusal
}
