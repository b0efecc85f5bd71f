package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

// print shows a value as JSON if the user has asked for that, and otherwise shows the rows as a table.
func (a *app) print(value any, rows ...[]any) error {
	if a.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	return printTable(os.Stdout, rows)
}

// printLine is print for one item of a stream, whose JSON takes a single line.
func (a *app) printLine(value any, cells ...any) error {
	if a.json {
		return json.NewEncoder(os.Stdout).Encode(value)
	}
	return printTable(os.Stdout, [][]any{cells})
}

func printTable(w io.Writer, rows [][]any) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(fmt.Sprint(cell), "")
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // Flush reports it.
	}
	return table.Flush()
}

// printable escapes the characters with which a sandbox could take over the terminal, except for those in keep.
func printable(text, keep string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || strings.ContainsRune(keep, r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// printableLog is printable for the output of a build, whose progress bars need carriage returns.
func printableLog(text string) string {
	return printable(strings.ReplaceAll(text, "\r\n", "\n"), "\n\t\r")
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

func localTime(t time.Time) string { return t.Local().Format(time.DateTime) }

func age(t time.Time) time.Duration { return time.Since(t).Round(time.Second) }
