//go:build !linux

package safetar

// attributeRecords returns none, since the attributes of other systems mean nothing to Linux.
func attributeRecords(string) map[string]string { return nil }
