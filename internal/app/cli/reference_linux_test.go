package cli

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

var update = flag.Bool("update", false, "rewrite the CLI's reference")

const referenceFile = "../../../docs/reference/cli.md"

const referenceIntroduction = `<!-- Do not edit this page. Change the commands, and run: go generate ./internal/app/cli -->

# The command line

This page lists every command of ramet with its flags. Each command prints the same text when you give it ` + "`--help`" + `.
The flags of [ramet](#ramet) itself work with every command.
`

func TestReferenceIsUpToDate(t *testing.T) {
	want := renderReference(t)
	if *update {
		if err := os.WriteFile(referenceFile, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	stored, err := os.ReadFile(referenceFile)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(stored), want); diff != "" {
		t.Fatalf("the page is stale; run go generate ./internal/app/cli (-page +commands):\n%s", diff)
	}
}

func TestReferenceDoesNotDependOnTheEnvironment(t *testing.T) {
	want := renderReference(t)
	for _, name := range []string{"HOME", "USER", "TMPDIR", "XDG_DATA_HOME", "XDG_CACHE_HOME", "RAMET_URL", "RAMET_API_KEY", "RAMET_DATA"} {
		t.Setenv(name, "/elsewhere")
	}
	t.Chdir("/")
	if diff := cmp.Diff(want, renderReference(t)); diff != "" {
		t.Fatal(diff)
	}
}

func renderReference(t *testing.T) string {
	root := rootCommand(newApp())
	var page strings.Builder
	page.WriteString(referenceIntroduction)
	page.WriteString(renderContents(root))
	for _, command := range visibleCommands(root) {
		page.WriteString("\n" + renderCommand(t, command))
	}
	return page.String()
}

// renderContents lists the commands in the groups of the help.
func renderContents(root *cobra.Command) string {
	table := "\n| Subject | Commands |\n|---|---|\n"
	for _, group := range root.Groups() {
		var links []string
		for _, command := range root.Commands() {
			if command.GroupID == group.ID && command.IsAvailableCommand() {
				links = append(links, fmt.Sprintf("[%s](#ramet-%[1]s)", command.Name()))
			}
		}
		table += fmt.Sprintf("| %s | %s |\n", strings.TrimSuffix(group.Title, ":"), strings.Join(links, ", "))
	}
	return table
}

func visibleCommands(parent *cobra.Command) []*cobra.Command {
	commands := []*cobra.Command{parent}
	for _, child := range parent.Commands() {
		if child.IsAvailableCommand() {
			commands = append(commands, visibleCommands(child)...)
		}
	}
	return commands
}

func renderCommand(t *testing.T, command *cobra.Command) string {
	command.InitDefaultHelpFlag()
	command.Flag("help").Hidden = true
	if data := command.LocalFlags().Lookup("data"); data != nil {
		// The real default depends on who runs the command.
		data.DefValue = ""
		data.Usage += " (default /var/lib/ramet, or without root ~/.local/share/ramet)"
	}
	if command.Long != "" {
		command.Short = "" // The help, too, shows only the long description.
	}
	markdown := strings.NewReplacer("*", `\*`, "<", `\<`)
	command.Short = markdown.Replace(command.Short)
	command.Long = markdown.Replace(command.Long)

	var section strings.Builder
	if err := doc.GenMarkdown(command, &section); err != nil {
		t.Fatal(err)
	}
	// The generator ends each command with the global flags and with links, since it expects a page for each.
	text, _, _ := strings.Cut(section.String(), "### SEE ALSO")
	text, _, _ = strings.Cut(text, "### Options inherited")
	text = strings.NewReplacer("\n\n### Synopsis\n\n", "", "### Options\n\n", "", "### Examples", "For example:").Replace(text)
	return strings.TrimSpace(text) + "\n"
}
