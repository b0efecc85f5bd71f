package sandbox

import (
	"encoding/json"
	"regexp"
	"strings"
)

// Argv is a program with its arguments. Unlike a slice it can be compared, and so be part of a key. Its zero value is empty.
type Argv struct {
	// encoded is a list in JSON.
	encoded string
}

// NewArgv returns the zero value for no words.
func NewArgv(words ...string) Argv {
	if len(words) == 0 {
		return Argv{}
	}
	encoded, _ := json.Marshal(words) // Strings always encode.
	return Argv{encoded: string(encoded)}
}

// IsZero reports whether there is no program.
func (a Argv) IsZero() bool { return a == Argv{} }

// Equal reports whether two lists have the same words.
func (a Argv) Equal(other Argv) bool { return a == other }

// Words returns nil for the zero value.
func (a Argv) Words() []string {
	var words []string
	_ = json.Unmarshal([]byte(a.encoded), &words) // It fails only for the zero value.
	return words
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./-]+$`)

// Line returns a shell line that does the same.
func (a Argv) Line() string {
	var quoted []string
	for _, word := range a.Words() {
		if !plainWord.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		quoted = append(quoted, word)
	}
	return "exec " + strings.Join(quoted, " ")
}

// MarshalJSON implements json.Marshaler.
func (a Argv) MarshalJSON() ([]byte, error) { return json.Marshal(a.Words()) }

// UnmarshalJSON implements json.Unmarshaler.
func (a *Argv) UnmarshalJSON(encoded []byte) error {
	var words []string
	if err := json.Unmarshal(encoded, &words); err != nil {
		return err
	}
	*a = NewArgv(words...)
	return nil
}
