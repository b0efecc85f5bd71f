package backend

import (
	"context"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
)

// addGPUs puts the driver's image last among the files of a machine's Boot.
func (b *Runtime) addGPUs(ctx context.Context, m *machine, request *protocol.SentryRequest, files *fileSet) error {
	if len(m.gpus) == 0 {
		return nil
	}
	driver, err := b.gpus.Image(ctx, b.scratchDir)
	if err != nil {
		return err
	}
	request.GPUs = &protocol.GPUs{Minors: m.gpus, DriverVersion: b.gpus.Version, DriverParameters: b.gpus.Parameters}
	files.addReadOnly(driver)
	return files.err
}

// takeGPUs returns nothing for a shape that has none.
func (b *Runtime) takeGPUs(id string, shape sandbox.Resources) (minors []int, devices map[string]uint64, err error) {
	if shape.GPUs == 0 {
		return nil, nil, nil
	} else if minors, err = b.gpus.Take(id, shape.GPUs); err == nil {
		devices, err = b.gpus.Devices(minors)
	}
	return minors, devices, err
}
