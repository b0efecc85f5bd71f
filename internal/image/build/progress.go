package build

import (
	"fmt"
	"sync"

	"ramet/internal/image/build/frontend"
)

const cachedNote = "cached\n"

// Log is where a build tells of its progress.
type Log struct {
	// Begin announces an instruction. Its number counts from 1 in its stage, and is 0 if it has been announced before.
	Begin  func(title string, number int)
	Output func(text string)
	// ShowsLines is set if the caller has written the Dockerfile, and so knows its lines.
	ShowsLines bool
}

// progress keeps a log readable while several stages run: all output follows the title of its own instruction.
type progress struct {
	log          *Log
	instructions []frontend.Instruction
	// hasOp marks the instructions that an operation announces. The others are announced with the next of those.
	hasOp []bool

	mu       sync.Mutex
	hasBegun []bool
	// current is the instruction whose title is the latest in the log.
	current int
}

func newProgress(log *Log, graph *frontend.Graph) *progress {
	count := len(graph.Instructions)
	p := &progress{log: log, instructions: graph.Instructions, hasOp: make([]bool, count), hasBegun: make([]bool, count), current: frontend.None}
	for _, op := range graph.Ops {
		if !op.IsInternal {
			p.hasOp[op.Instruction] = true
		}
	}
	return p
}

func (p *progress) begin(index int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beginLocked(index)
}

func (p *progress) beginLocked(index int) {
	if index == frontend.None || p.hasBegun[index] {
		return
	}
	p.hasBegun[index] = true
	instruction := p.instructions[index]
	if previous := instruction.Previous; previous != frontend.None && !p.hasOp[previous] {
		p.beginLocked(previous)
	}
	if instruction.Number == 0 && !p.hasOp[index] {
		return // A FROM is announced before its image is pulled.
	}
	p.log.Begin(p.titleOf(index), instruction.Number)
	p.current = index
}

func (p *progress) output(index int, text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beginLocked(index)
	if p.current != index {
		p.log.Begin(p.titleOf(index)+" (continued)", 0)
		p.current = index
	}
	p.log.Output(text)
}

// blame names the instruction that an error belongs to.
func (p *progress) blame(index int, err error) error {
	return fmt.Errorf("%s: %w", p.titleOf(index), err)
}

func (p *progress) titleOf(index int) string {
	instruction := p.instructions[index]
	if !p.log.ShowsLines {
		return instruction.Text
	}
	return fmt.Sprintf("line %d: %s", instruction.Line, instruction.Text)
}
