package frontend

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/client/llb"
	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"

	"ramet/internal/sys/errdefs"
)

// addInstructions lists the instructions of all stages.
func (g *Graph) addInstructions(file *dockerfile, baseNames []string, request Request) {
	// lastOf has the last instruction of each named stage.
	lastOf := make(map[string]int)
	stage := -1
	for _, node := range file.syntax.AST.Children {
		instruction := Instruction{Text: forLog(strings.TrimSpace(node.Original)), Line: node.StartLine, Previous: len(g.Instructions) - 1}
		switch {
		case isInstruction(node, "FROM"):
			stage++
			last, isStage := lastOf[baseNames[stage]]
			instruction.Previous = None
			if isStage {
				instruction.Previous = last
			}
		case stage < 0:
			continue
		default:
			instruction.Number = g.Instructions[instruction.Previous].Number + 1
		}
		hadWorkDir := instruction.Previous != None && g.Instructions[instruction.Previous].HasWorkDir
		instruction.HasWorkDir = hadWorkDir || isInstruction(node, "WORKDIR")
		g.Instructions = append(g.Instructions, instruction)
		if name := file.stages[stage].Name; name != "" && request.Contexts[name] == "" {
			lastOf[name] = len(g.Instructions) - 1
		}
	}
	g.Last = len(g.Instructions) - 1
	if request.Target == "" {
		return
	}
	g.Last = None
	if last, found := lastOf[strings.ToLower(request.Target)]; found {
		g.Last = last
	}
}

var urlCredentials = regexp.MustCompile(`://[^/@\s]+@`)

// forLog shortens an instruction, and hides the credentials of its URLs.
func forLog(text string) string {
	return fmt.Sprintf("%.200s", urlCredentials.ReplaceAllString(text, "://xxxxx@"))
}

// opReader copies BuildKit's definition of a graph into a Graph.
type opReader struct {
	graph      *Graph
	definition *llb.Definition
	aliases    aliases
	encoded    map[digest.Digest][]byte
	// written has the Dockerfile's own instructions, in the order of their lines.
	written []Instruction
	// added has the index of each operation that is in the graph.
	added map[opID]int
}

// opID tells apart the uses of one URL by stages with different bases, since each has its base's network rules.
type opID struct {
	digest digest.Digest
	base   string
}

func (g *Graph) addOps(definition *llb.Definition, names aliases) error {
	g.Result = None
	if len(definition.Def) == 0 {
		return nil
	}
	if len(definition.Def) > maxOps {
		return errdefs.Field("dockerfile", "takes more than %d operations", maxOps)
	}
	r := &opReader{graph: g, definition: definition, aliases: names, encoded: make(map[digest.Digest][]byte), added: make(map[opID]int)}
	r.written = g.Instructions
	for _, encoded := range definition.Def {
		r.encoded[digest.FromBytes(encoded)] = encoded
	}
	head, err := definition.Head()
	if err != nil {
		return err
	}
	g.Result, err = r.add(head, Op{Instruction: max(g.Last, 0)})
	return err
}

// add returns the index of an operation. What the operation does not say itself, it takes from the one that uses it.
func (r *opReader) add(id digest.Digest, user Op) (int, error) {
	if index, found := r.added[opID{digest: id}]; found {
		return index, nil
	}
	var definition pb.Op
	if err := definition.UnmarshalVT(r.encoded[id]); err != nil {
		return None, err
	}
	if source := definition.GetSource(); source != nil {
		return r.addSource(id, &definition, user)
	}
	op := Op{Instruction: r.instructionOf(id)}
	if op.Instruction == None {
		op.Instruction = user.Instruction
		op.IsInternal = true
	}
	if lower := LowerInput(&definition); lower != None {
		index, err := r.addInput(definition.Inputs[lower], op)
		if err != nil {
			return None, err
		}
		op.Base = r.graph.Ops[index].Base
	} else if r.graph.Instructions[op.Instruction].Text == r.graph.Instructions[user.Instruction].Text {
		op.Base = user.Base // This is a here-document, or the files of a COPY --link.
	}
	for _, input := range definition.Inputs {
		index, err := r.addInput(input, op)
		if err != nil {
			return None, err
		}
		op.Inputs = append(op.Inputs, index)
	}
	return r.store(opID{digest: id}, op, &definition)
}

func (r *opReader) addInput(input *pb.Input, user Op) (int, error) {
	if input.Index != 0 {
		return None, errdefs.Field("dockerfile", "uses a second output of an operation, which is not supported")
	}
	return r.add(digest.Digest(input.Digest), user)
}

func (r *opReader) addSource(id digest.Digest, definition *pb.Op, user Op) (int, error) {
	identifier := definition.GetSource().Identifier
	op := Op{Instruction: user.Instruction, IsInternal: true}
	if reference, isImage := strings.CutPrefix(identifier, imagePrefix); isImage {
		op.Base = r.aliases.undo(reference)
		return r.store(opID{digest: id}, op, nil)
	}
	op.IsContext = strings.HasPrefix(identifier, "local://")
	if !op.IsContext {
		op.Base = user.Base
	}
	key := opID{digest: id, base: op.Base}
	if index, found := r.added[key]; found {
		return index, nil
	}
	return r.store(key, op, definition)
}

func (r *opReader) store(id opID, op Op, definition *pb.Op) (int, error) {
	if definition != nil {
		encoded, err := (&pb.Op{Op: definition.Op}).MarshalVT()
		if err != nil {
			return None, err
		}
		op.Definition = encoded
	}
	r.added[id] = len(r.graph.Ops)
	r.graph.Ops = append(r.graph.Ops, op)
	return r.added[id], nil
}

// instructionOf adds an instruction for an ONBUILD trigger, which BuildKit places at the FROM that sets it off.
func (r *opReader) instructionOf(id digest.Digest) int {
	line := r.lineOf(id)
	index, found := slices.BinarySearchFunc(r.written, line, func(i Instruction, line int) int { return cmp.Compare(i.Line, line) })
	if !found {
		return None
	}
	instruction := r.written[index]
	if instruction.Number > 0 {
		return index
	}
	_, text, _ := strings.Cut(r.definition.Metadata[id].Description["llb.customname"], "] ")
	instruction.Text = forLog(r.aliases.undo(text))
	r.graph.Instructions = append(r.graph.Instructions, instruction)
	return len(r.graph.Instructions) - 1
}

func (r *opReader) lineOf(id digest.Digest) int {
	for _, location := range r.definition.Source.GetLocations()[string(id)].GetLocations() {
		if len(location.Ranges) > 0 {
			return int(location.Ranges[0].Start.GetLine())
		}
	}
	return 0
}

// LowerInput returns the input that an operation adds its changes to, or None if it starts from scratch.
func LowerInput(op *pb.Op) int {
	for _, mount := range op.GetExec().GetMounts() {
		if mount.Dest == pb.RootMount {
			return int(mount.Input)
		}
	}
	if actions := op.GetFile().GetActions(); len(actions) > 0 {
		return int(actions[0].Input)
	}
	if inputs := op.GetMerge().GetInputs(); len(inputs) > 0 {
		return int(inputs[0].Input)
	}
	return None
}
