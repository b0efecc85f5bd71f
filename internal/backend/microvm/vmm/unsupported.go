//go:build !amd64

package vmm

import "errors"

func mapInto(int, []mapping) error { return errors.ErrUnsupported }

func ticks() uint64 { return 0 }

func installFilter() error { return errors.ErrUnsupported }
