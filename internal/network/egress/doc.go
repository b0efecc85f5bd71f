// Package egress owns the rules about where a sandbox may connect. It only decides, and does no I/O:
// the gateway asks a Policy about each name that it would look up and each address that it would dial.
//
// A Rule matches hosts and ports. A Layer is the rules of one party: the server, a project or a sandbox.
// A Policy is the layers that hold for one sandbox, and a Target must pass all of them.
//
// A new egress rule goes here:
//
//   - An address range that is closed by default is a row of the table in reserved.go.
//   - A new way to write or match a rule goes in rule.go. intersect.go must then know how two such rules overlap.
//   - A new decision about connections goes in Policy.Check, and one about DNS in dns.go.
//   - A new kind of list is a field of Lists, which carries it from the API to the gateway, and of Layer.
package egress
