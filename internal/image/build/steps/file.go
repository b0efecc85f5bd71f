package steps

import (
	"context"
	"slices"
	"time"

	"github.com/moby/buildkit/solver/pb"

	"ramet/internal/guest/executor/plan"
	"ramet/internal/image/build"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// File implements build.Runner.
func (r *Runner) File(ctx context.Context, op *pb.FileOp, step build.Step) ([]build.State, error) {
	if !isChain(op.Actions, len(step.Inputs)) {
		return nil, errdefs.New(errdefs.Invalid, "its actions on files do not follow each other, as those of a Dockerfile do")
	}
	w := &workspace{Runner: r, step: step}
	state, err := w.input(op.Actions[0].Input)
	if err != nil {
		return nil, err
	}
	root := w.addWritable(state)
	root.isKept = true
	p := plan.Plan{Root: root.dir}
	for _, action := range op.Actions {
		planned, err := w.planAction(action)
		if err != nil {
			return nil, err
		}
		p.Actions = append(p.Actions, planned)
	}
	if err := w.run(ctx, p, sandbox.Network{Disabled: true}); err != nil {
		return nil, err
	}
	return []build.State{root.result()}, nil
}

// isChain reports whether each action works on the result of the one before, and only the last has an output.
// The indexes of those results follow the indexes of the operation's inputs.
func isChain(actions []*pb.FileAction, inputs int) bool {
	if len(actions) == 0 || actions[len(actions)-1].Output != 0 {
		return false
	}
	for i, next := range actions[1:] {
		if next.Input != int64(inputs+i) || actions[i].Output != int64(pb.SkipOutput) {
			return false
		}
	}
	return true
}

// stamped is an action that makes files.
type stamped interface {
	GetOwner() *pb.ChownOpt
	GetTimestamp() int64
}

func (w *workspace) planAction(action *pb.FileAction) (plan.Action, error) {
	switch a := action.Action.(type) {
	case *pb.FileAction_Copy:
		source, err := w.input(action.SecondaryInput)
		if err != nil {
			return plan.Action{}, err
		}
		return w.stamp(plan.Action{Path: a.Copy.Dest, Copy: planCopy(a.Copy, w.addReadOnly(source))}, a.Copy)
	case *pb.FileAction_Mkdir:
		makeDir := &plan.MakeDir{Mode: uint32(a.Mkdir.Mode), MakeParents: a.Mkdir.MakeParents}
		return w.stamp(plan.Action{Path: a.Mkdir.Path, MakeDir: makeDir}, a.Mkdir)
	case *pb.FileAction_Mkfile:
		makeFile := &plan.MakeFile{Mode: uint32(a.Mkfile.Mode), Data: a.Mkfile.Data}
		return w.stamp(plan.Action{Path: a.Mkfile.Path, MakeFile: makeFile}, a.Mkfile)
	case *pb.FileAction_Symlink:
		return w.stamp(plan.Action{Path: a.Symlink.Newpath, Symlink: &plan.Symlink{Target: a.Symlink.Oldpath}}, a.Symlink)
	case *pb.FileAction_Rm:
		return plan.Action{Path: a.Rm.Path, Remove: &plan.Remove{Wildcard: a.Rm.AllowWildcard, AllowMissing: a.Rm.AllowNotFound}}, nil
	}
	return plan.Action{}, errdefs.New(errdefs.Invalid, "it has an unknown action on files")
}

// unset stands for no mode, and for no time.
const unset = -1

func planCopy(action *pb.FileActionCopy, source *fileSystem) *plan.Copy {
	planned := &plan.Copy{
		Source:        plan.Source{Root: source.dir, Path: action.Src},
		SymbolicMode:  action.ModeStr,
		FollowLinks:   action.FollowSymlink,
		DirContents:   action.DirCopyContents,
		Unpack:        action.AttemptUnpackDockerCompatibility,
		MakeParents:   action.CreateDestPath,
		AlwaysReplace: action.AlwaysReplaceExistingDestPaths,
		Wildcard:      action.AllowWildcard,
		AllowNoMatch:  action.AllowEmptyWildcard,
		Include:       action.IncludePatterns,
		Exclude:       action.ExcludePatterns,
		Required:      action.RequiredPaths,
	}
	if action.ModeStr == "" && action.Mode != unset {
		planned.Mode = new(int(action.Mode))
	}
	return planned
}

// stamp adds an action's owner and time to its plan.
func (w *workspace) stamp(planned plan.Action, action stamped) (plan.Action, error) {
	if action.GetTimestamp() != unset {
		planned.Time = new(time.Unix(0, action.GetTimestamp()).UTC())
	}
	owner := action.GetOwner()
	if owner == nil {
		return planned, nil
	}
	user, err := w.planAccount(owner.User)
	if err != nil {
		return plan.Action{}, err
	}
	group, err := w.planAccount(owner.Group)
	if err != nil {
		return plan.Action{}, err
	}
	planned.Owner = &plan.Owner{User: user, Group: group}
	return planned, nil
}

func (w *workspace) planAccount(account *pb.UserOpt) (*plan.Account, error) {
	if account == nil {
		return nil, nil
	}
	named := account.GetByName()
	if named == nil {
		return &plan.Account{ID: account.GetByID()}, nil
	}
	if named.Input == int64(pb.Empty) {
		return nil, errdefs.New(errdefs.Invalid, "an empty stage has no user or group %.100q; give a number", named.Name)
	}
	state, err := w.input(named.Input)
	if err != nil {
		return nil, err
	}
	files := w.fileSystems[0]
	if !slices.Equal(state, files.state) {
		files = w.addReadOnly(state)
	}
	return &plan.Account{Name: named.Name, Root: files.dir}, nil
}
