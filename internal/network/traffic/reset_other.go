//go:build !linux

package traffic

func (*Socket) wasReset() bool { return false }
