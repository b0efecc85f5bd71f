package linux

// More advice for madvise(2).
const (
	MADV_WIPEONFORK = 18
	MADV_KEEPONFORK = 19
)
