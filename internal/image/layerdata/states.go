package layerdata

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
)

// State says whether a block of a project's content has its data. The numbers are stored.
type State = byte

const (
	// Absent is also the state of a block that no content uses.
	Absent State = iota
	// Written data may not be on the disk yet, so the host's next boot takes it for absent.
	Written
	// Synced data survives a power cut.
	Synced
	// Each higher state is an absent block whose fetch has failed. Each failure
	// takes another of them, so that a reader can tell a new failure from an old one.
	firstFailure
)

// IsPresent reports whether a block in some state may be read.
func IsPresent(state State) bool { return state == Written || state == Synced }

func isAbsent(state State) bool { return !IsPresent(state) }

func nextFailure(state State) State {
	if state < firstFailure || state == math.MaxUint8 {
		return firstFailure
	}
	return state + 1
}

// States is the file that has a State for each block. Its methods take the address of a block in bytes.
type States struct{ File *os.File }

// Read fills states with those of the blocks from an address on.
func (s States) Read(states []State, address int64) error {
	n, err := s.File.ReadAt(states, address/BlockSize)
	if errors.Is(err, io.EOF) {
		clear(states[n:])
		return nil
	}
	return err
}

// Of returns the states of a range.
func (s States) Of(address, length int64) ([]State, error) {
	states := make([]State, BlocksFor(length))
	if err := s.Read(states, address); err != nil {
		return nil, err
	}
	return states, nil
}

// Set gives one state to all blocks of a range.
func (s States) Set(address, length int64, state State) error {
	_, err := s.File.WriteAt(bytes.Repeat([]State{state}, int(BlocksFor(length))), address/BlockSize)
	return err
}

// EachAbsent visits the parts of a run that lack their data. The run must consist of whole blocks.
func (s States) EachAbsent(run Run, visit func(part Run, states []State) error) error {
	states, err := s.Of(run.Address, run.Length)
	if err != nil {
		return err
	}
	for start := 0; start < len(states); {
		if IsPresent(states[start]) {
			start++
			continue
		}
		end := start + 1
		for end < len(states) && isAbsent(states[end]) {
			end++
		}
		part := run.Within(run.Offset+int64(start)*BlockSize, run.Offset+int64(end)*BlockSize)
		if err := visit(part, states[start:end]); err != nil {
			return err
		}
		start = end
	}
	return nil
}
