package ebpf

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
)

// The kinds of device and of access, as in struct bpf_cgroup_dev_ctx.
const (
	DeviceBlock = 1
	DeviceChar  = 2

	AccessMknod = 1 << 16
	AccessRead  = 2 << 16
	AccessWrite = 4 << 16
)

// DeviceRequest is struct bpf_cgroup_dev_ctx: the kind with the access, the major number and the minor number.
type DeviceRequest [3]uint32

// These are all the instructions that runc, crun and systemd compile their rules to.
const (
	opLoadWord   = 0x61
	opAnd32      = 0x54
	opShift32    = 0x74
	opMove32     = 0xb4
	opMove64     = 0xb7
	opCopy32     = 0xbc
	opCopy64     = 0xbf
	opJump       = 0x05
	opJumpUnless = 0x55
	opJumpDiffer = 0x5d
	opExit       = 0x95
)

const (
	registerCount = 11
	// mostInstructions is Linux's limit for a user without privileges, and is enough for 500 rules.
	mostInstructions = 4096
)

// checkDeviceProgram accepts only a program that AllowsDevice can run to its end.
func checkDeviceProgram(code []linux.EBPFInstruction) error {
	if len(code) > mostInstructions {
		return linuxerr.E2BIG
	}
	if len(code) == 0 || code[len(code)-1].Code != opExit {
		return linuxerr.EINVAL
	}
	for at, instruction := range code {
		if !isPossible(instruction, len(code)-at-1) {
			return linuxerr.EINVAL
		}
	}
	return nil
}

func isPossible(instruction linux.EBPFInstruction, following int) bool {
	target, source := registersOf(instruction)
	if target >= registerCount || source >= registerCount {
		return false
	}
	offset := int(instruction.Offset)
	switch instruction.Code {
	case opLoadWord: // The request is the only memory, and register 1 points to it at the start.
		return source == 1 && (offset == 0 || offset == 4 || offset == 8)
	case opJump, opJumpUnless, opJumpDiffer:
		return offset >= 0 && offset < following
	case opAnd32, opShift32, opMove32, opMove64, opCopy32, opCopy64, opExit:
		return true
	}
	return false
}

func registersOf(instruction linux.EBPFInstruction) (target, source uint8) {
	return instruction.Registers & 0xf, instruction.Registers >> 4
}

// AllowsDevice runs a program of the type BPF_PROG_TYPE_CGROUP_DEVICE.
func (p *Program) AllowsDevice(request DeviceRequest) bool {
	var registers [registerCount]uint64
	for at := 0; ; at++ {
		instruction := p.instructions[at]
		target, source := registersOf(instruction)
		value := uint64(int64(instruction.Immediate))
		jumps := false
		switch instruction.Code {
		case opLoadWord:
			registers[target] = uint64(request[instruction.Offset/4])
		case opAnd32:
			registers[target] = uint64(uint32(registers[target] & value))
		case opShift32:
			registers[target] = uint64(uint32(registers[target]) >> (value & 31))
		case opMove32:
			registers[target] = uint64(uint32(value))
		case opMove64:
			registers[target] = value
		case opCopy32:
			registers[target] = uint64(uint32(registers[source]))
		case opCopy64:
			registers[target] = registers[source]
		case opJump:
			jumps = true
		case opJumpUnless:
			jumps = registers[target] != value
		case opJumpDiffer:
			jumps = registers[target] != registers[source]
		case opExit:
			return registers[0]&1 != 0
		}
		if jumps {
			at += int(instruction.Offset)
		}
	}
}
