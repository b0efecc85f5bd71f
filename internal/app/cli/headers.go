package cli

import (
	"strings"

	ramet "ramet/sdk/go"
)

// headerRules is a flag that lists a sandbox's header rules as HOST/NAME.
// It does not take the headers' values, which other users could read from the command line.
type headerRules struct{ rules *[]ramet.HeaderRule }

func (headerRules) Type() string { return "strings" }

func (h headerRules) String() string { return strings.Join(h.GetSlice(), ",") }

func (h headerRules) Set(text string) error {
	for _, one := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
		_ = h.Append(one) // It never fails.
	}
	return nil
}

// Append leaves it to the server to refuse a rule that the sandbox does not have.
func (h headerRules) Append(text string) error {
	host, name, _ := strings.Cut(text, "/")
	*h.rules = append(*h.rules, ramet.HeaderRule{Host: host, Name: name})
	return nil
}

func (h headerRules) Replace(all []string) error {
	*h.rules = nil
	return h.Set(strings.Join(all, ","))
}

func (h headerRules) GetSlice() (all []string) {
	for _, rule := range *h.rules {
		all = append(all, rule.Host+"/"+rule.Name)
	}
	return all
}
