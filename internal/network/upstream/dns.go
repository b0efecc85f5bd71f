package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
)

const (
	queryTimeout = 2 * time.Second
	// Each resolver is asked up to this many times.
	queryRounds = 2
	// maxUDPReply fits in one packet on any real network.
	maxUDPReply = 1232
)

// Query asks the resolvers in turn until one gives a final reply. It builds
// the query itself, so that nothing of a guest's query leaves but the name.
func (d *Dialer) Query(ctx context.Context, name string, qtype uint16) (reply *dns.Msg, err error) {
	if len(d.Resolvers) == 0 {
		return nil, errors.New("the host has no resolver")
	}
	for _, resolver := range slices.Repeat(d.Resolvers, queryRounds) {
		reply, err = exchange(ctx, resolver, name, qtype)
		if err == nil && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) {
			break
		}
	}
	return reply, err
}

// exchange asks over UDP, and again over TCP if the reply is truncated.
func exchange(ctx context.Context, resolver, name string, qtype uint16) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype).SetEdns0(maxUDPReply, false)
	overUDP := dns.Client{Timeout: queryTimeout}
	reply, _, err := overUDP.ExchangeContext(ctx, query, resolver)
	if err != nil || !reply.Truncated {
		return reply, err
	}
	overTCP := dns.Client{Net: "tcp", Timeout: queryTimeout}
	reply, _, err = overTCP.ExchangeContext(ctx, query, resolver)
	return reply, err
}

// Addresses returns the IPv4 addresses of a name, of which there is at least one.
func (d *Dialer) Addresses(ctx context.Context, name string) ([]netip.Addr, error) {
	reply, err := d.Query(ctx, name, dns.TypeA)
	if err != nil {
		return nil, err
	}
	var addresses []netip.Addr
	for _, record := range reply.Answer {
		if a, ok := record.(*dns.A); ok && a.A.To4() != nil {
			addresses = append(addresses, netip.AddrFrom4([4]byte(a.A.To4())))
		}
	}
	if addresses == nil {
		return nil, fmt.Errorf("%s has no address", name)
	}
	return addresses, nil
}
