// Package network has no code of its own. Its packages carry a sandbox's traffic:
//
//   - egress decides what a sandbox may reach. A new egress rule goes there.
//   - gateway is the process that receives the guests' packets and enforces those decisions.
//   - controller is the server's side of the gateway, which it starts and configures.
//   - upstream looks names up and dials through the host's resolvers and proxy.
//   - traffic joins, throttles and counts connections.
//   - httpproxy forwards one HTTP request.
package network
