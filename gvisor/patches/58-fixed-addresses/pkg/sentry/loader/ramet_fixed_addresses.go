package loader

import "gvisor.dev/gvisor/pkg/context"

// mayFixAddresses keeps a caller from weakening a program that has privileges of its own.
func mayFixAddresses(ctx context.Context, args LoadArgs) bool {
	if !args.FixedAddresses {
		return false
	}
	privileges, err := args.File.GetFilePrivileges(ctx)
	if err != nil {
		return false
	}
	return !privileges.SetUserID.Ok() && !privileges.SetGroupID.Ok() && !privileges.HasCaps
}
