package guest

// Every guest has the same address on a virtual link of its own, so a copy needs no other.
// The range is the one set aside for addresses that never leave a host (RFC 7335).
var (
	Address        = [4]byte{192, 0, 0, 2}
	GatewayAddress = [4]byte{192, 0, 0, 1}
)

// PrefixLength is that of the link's subnet.
const PrefixLength = 29

// MaxCertificateBytes bounds the request of MethodTrust.
const MaxCertificateBytes = 200 << 10
