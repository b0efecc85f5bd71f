package sshconfig

import "strings"

// FileOf returns the file that ssh's arguments name with -F, or nothing.
func FileOf(args []string) string {
	const optionsWithValue = "BbcDEeFIiJLlmOoPpQRSWw"
	var file string
	seenHost := false
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		arg := args[i]
		if !strings.HasPrefix(arg, "-") {
			if seenHost {
				break // The remote command begins here.
			}
			seenHost = true
			continue
		}
		at := strings.IndexAny(arg, optionsWithValue)
		if at < 0 {
			continue
		}
		// The value is the rest of this argument, or else the next argument.
		value := arg[at+1:]
		if value == "" && i+1 < len(args) {
			i++
			value = args[i]
		}
		if arg[at] == 'F' {
			file = value
		}
	}
	return file
}
