package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// labelsValue is a flag that takes one NAME=VALUE each time that it is given. The value may have commas.
type labelsValue map[string]string

func (v *labelsValue) Set(text string) error {
	name, value, found := strings.Cut(text, "=")
	if !found {
		return fmt.Errorf("%q is not NAME=VALUE", text)
	}
	if *v == nil {
		*v = make(labelsValue)
	}
	(*v)[name] = value
	return nil
}

func (v *labelsValue) String() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(*v)) {
		pairs = append(pairs, name+"="+(*v)[name])
	}
	return strings.Join(pairs, ", ")
}

func (*labelsValue) Type() string { return "NAME=VALUE" }

// apply makes a change that is NAME=VALUE to set a label, or NAME- to remove one.
func (v *labelsValue) apply(change string) error {
	name, endsInDash := strings.CutSuffix(change, "-")
	if endsInDash && !strings.Contains(name, "=") {
		delete(*v, name)
		return nil
	}
	return v.Set(change)
}

func labelCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "label SANDBOX NAME=VALUE|NAME-...",
		Short:             "Set or remove a sandbox's labels",
		Args:              arguments(2, unlimited),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			sandbox, err := a.client.Get(ctx, args[0])
			if err != nil {
				return err
			}
			labels := labelsValue(sandbox.Labels)
			for _, change := range args[1:] {
				if err := labels.apply(change); err != nil {
					return err
				}
			}
			return a.printSandbox(sandbox.SetLabels(ctx, labels))
		}),
	}
}
