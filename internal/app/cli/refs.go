package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	ramet "ramet/sdk/go"
)

const refHelp = "\n\nName a state as SANDBOX, SANDBOX@STEP, snapshot:SNAPSHOT or template:. A pattern begins with / or **/.\n" +
	"A pattern that matches a directory also matches everything below it."

// parseRef reads the name of a state, as refHelp describes it.
func parseRef(text string) (ramet.Ref, error) {
	if text == "template:" {
		return ramet.Ref{}, nil
	}
	if name, ok := strings.CutPrefix(text, "snapshot:"); ok && name != "" {
		return ramet.Ref{Snapshot: name}, nil
	}
	name, step, hasStep := strings.Cut(text, "@")
	if name != "" && !hasStep {
		return ramet.Ref{Sandbox: name}, nil
	}
	number, err := strconv.Atoi(step)
	if name == "" || err != nil {
		return ramet.Ref{}, fmt.Errorf("%q is not template:, SANDBOX, SANDBOX@STEP or snapshot:SNAPSHOT", text)
	}
	return ramet.Ref{Sandbox: name, Step: &number}, nil
}

func patternFlags(flags *pflag.FlagSet, paths, exclude *[]string) {
	flags.StringArrayVarP(paths, "path", "p", nil, "take only what matches this pattern; may be repeated")
	flags.StringArrayVarP(exclude, "exclude", "x", nil, "leave out what matches this pattern; may be repeated")
}
