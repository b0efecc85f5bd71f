package backend

import (
	"context"

	"ramet/internal/backend/protocol"
)

// takeGPUs assigns some GPUs to a machine. It returns their minor numbers, and the devices for the machine's jail.
func (r *Runtime) takeGPUs(id string, count int) (minors []int, devices map[string]uint64, err error) {
	if count == 0 {
		return nil, nil, nil
	}
	minors, err = r.gpus.Take(id, count)
	if err != nil {
		return nil, nil, err
	}
	devices, err = r.gpus.Devices(minors)
	return minors, devices, err
}

// addGPUs names some GPUs in a Boot, and puts the driver's image last among its files.
func (r *Runtime) addGPUs(ctx context.Context, minors []int, request *protocol.SentryRequest, files *fileSet) error {
	if len(minors) == 0 {
		return nil
	}
	driver, err := r.gpus.Image(ctx, r.scratchDir)
	if err != nil {
		return err
	}
	request.GPUs = &protocol.GPUs{Minors: minors, DriverVersion: r.gpus.Version, DriverParameters: r.gpus.Parameters}
	files.addReadOnly(driver)
	return files.err
}
