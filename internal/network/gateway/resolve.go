package gateway

import (
	"cmp"
	"context"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"

	"ramet/internal/network/egress"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

const (
	// localTTL is the time to live, in seconds, of the answers that the gateway makes up.
	localTTL = 5
	// minCacheTime is for programs that keep an answer past its time to live.
	minCacheTime = 2 * time.Minute
	maxCacheTime = time.Hour
	// placeholderCacheTime can be long, since a placeholder never stands for another name.
	placeholderCacheTime = 24 * time.Hour
)

// resolution is the result of one question.
type resolution struct {
	records []dns.RR
	rcode   int
	// outcome is empty for a question that the flow log leaves out.
	outcome traffic.Outcome
	reason  string
}

// refusedName says that the name does not exist, which programs take as final.
func refusedName(reason string) resolution {
	return resolution{rcode: dns.RcodeNameError, outcome: traffic.Refused, reason: reason}
}

// resolve answers a question under the sandbox's rules, and logs it.
func (l *virtualLink) resolve(ctx context.Context, asked string, qtype uint16) (records []dns.RR, rcode int) {
	name := egress.CleanName(asked)
	local, refusal := l.resolveLocally(name)
	var result resolution
	switch {
	case refusal != "":
		result = refusedName(refusal)
	case local.IsValid() && qtype == dns.TypeA:
		header := dns.RR_Header{Name: dns.Fqdn(asked), Rrtype: qtype, Class: dns.ClassINET, Ttl: localTTL}
		result = resolution{records: []dns.RR{&dns.A{Hdr: header, A: local.AsSlice()}}, outcome: traffic.Allowed}
	case local.IsValid() || isWithheld(qtype):
		result = resolution{rcode: dns.RcodeSuccess}
	default:
		result = l.resolveUpstream(ctx, name, qtype)
	}
	// A question for AAAA comes with each question for A, and would double the counts.
	if result.outcome != "" && qtype != dns.TypeAAAA {
		to := traffic.Destination{Protocol: traffic.DNS, Name: name, Outcome: result.outcome, Reason: result.reason}
		l.log(to, traffic.Amount{Count: 1})
	}
	return result.records, result.rcode
}

// isWithheld reports whether a type of question always gets an empty answer.
func isWithheld(qtype uint16) bool {
	switch qtype {
	case dns.TypeAAAA: // Sandboxes have no IPv6 route.
		return true
	case dns.TypeHTTPS, dns.TypeSVCB: // These would let a client encrypt the name in its ClientHello.
		return true
	}
	return qtype > dns.TypeTKEY && qtype <= dns.TypeANY // Zone transfers and the like.
}

// resolveLocally settles the names that no resolver is asked about. For all other names it returns zero values.
func (l *virtualLink) resolveLocally(name string) (address netip.Addr, refusal string) {
	config := l.config.Load()
	if config.blocked != "" {
		return netip.Addr{}, config.blocked
	}
	if name == "" {
		return netip.Addr{}, "it is not the name of a host"
	}
	if member, found := l.gateway.networks.addressOf(config.network, name); found {
		return member, ""
	}
	switch {
	case name == egress.HostName:
		return gatewayAddress, ""
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		return egress.HostLoopback, ""
	case !strings.Contains(name, "."):
		return netip.Addr{}, "no running sandbox of its link has this name"
	}
	if refusal := config.policy.CheckName(name); refusal != "" {
		return netip.Addr{}, refusal
	}
	if refusal := config.policy.CheckReverseName(name); refusal != "" {
		return netip.Addr{}, refusal
	}
	if l.host().ProxyResolves && !config.policy.OpensName(name) {
		placeholder := hashInto(placeholderRange, name)
		l.names.add(placeholder, name, time.Now().Add(placeholderCacheTime))
		return placeholder, ""
	}
	return netip.Addr{}, ""
}

func (l *virtualLink) resolveUpstream(ctx context.Context, name string, qtype uint16) resolution {
	reply, err := l.host().Query(ctx, name, qtype)
	if err != nil {
		return resolution{rcode: dns.RcodeServerFailure, outcome: traffic.Failed, reason: upstream.Explain(err)}
	}
	records, refusal := l.filterAnswer(name, reply.Answer)
	if refusal != "" {
		return refusedName(refusal)
	}
	if reply.Rcode != dns.RcodeSuccess {
		return resolution{records: records, rcode: reply.Rcode, outcome: traffic.Failed, reason: dns.RcodeToString[reply.Rcode]}
	}
	return resolution{records: records, outcome: traffic.Allowed}
}

// filterAnswer drops the closed addresses from an answer, and caches the others.
// It refuses an answer that leads through a denied alias, or that has only closed addresses.
func (l *virtualLink) filterAnswer(name string, answer []dns.RR) (kept []dns.RR, refusal string) {
	policy := l.config.Load().policy
	for _, record := range answer {
		alias, ok := record.(*dns.CNAME)
		if !ok {
			continue
		}
		if refusal := policy.CheckAlias(egress.CleanName(alias.Target)); refusal != "" {
			return nil, refusal
		}
	}
	hasAddress := false
	for _, record := range answer {
		if a, ok := record.(*dns.A); ok {
			address, _ := netip.AddrFromSlice(a.A.To4())
			if reason := checkAddress(policy, name, address); reason != "" {
				refusal = reason
				continue
			}
			cacheTime := min(max(time.Duration(a.Hdr.Ttl)*time.Second, minCacheTime), maxCacheTime)
			l.names.add(address, name, time.Now().Add(cacheTime))
			hasAddress = true
		}
		kept = append(kept, record)
	}
	if hasAddress {
		return kept, ""
	}
	return kept, refusal
}

// checkAddress says why a resolver's answer may not give the guest an address, if it may not.
func checkAddress(policy egress.Policy, name string, address netip.Addr) (refusal string) {
	if address.IsLoopback() { // It is the guest's own, and some public names lead there on purpose.
		return ""
	}
	refusal = policy.CheckAnswer(name, address)
	if !address.IsValid() || memberRange.Contains(address) || placeholderRange.Contains(address) {
		return cmp.Or(refusal, "it is a reserved address")
	}
	return refusal
}

// refreshNames looks up again the expired names of an address, and reports whether there were any.
func (l *virtualLink) refreshNames(ctx context.Context, address netip.Addr) bool {
	_, expired := l.names.namesOf(address)
	for _, name := range expired {
		_, rcode := l.resolve(ctx, name, dns.TypeA)
		if rcode != dns.RcodeServerFailure {
			l.names.dropIfExpired(address, name)
		}
	}
	return len(expired) > 0
}
