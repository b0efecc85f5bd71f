package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	ramet "ramet/sdk/go"
)

type mouseInput struct {
	Action string `json:"action" jsonschema:"click, double_click, right_click, middle_click, move, drag, scroll_up, scroll_down, scroll_left or scroll_right."`
	X      int    `json:"x" jsonschema:"Pixels from the left of the screenshot."`
	Y      int    `json:"y" jsonschema:"Pixels from its top."`
	ToX    *int   `json:"to_x,omitempty" jsonschema:"Where a drag ends."`
	ToY    *int   `json:"to_y,omitempty"`
	Amount int    `json:"amount,omitempty" jsonschema:"Notches of the wheel. Default: 3."`
	inSandbox
}

type keyboardInput struct {
	Text string   `json:"text,omitempty" jsonschema:"Text to type."`
	Keys []string `json:"keys,omitempty" jsonschema:"Keys to press in turn after that, such as Enter, Tab or ctrl+l."`
	inSandbox
}

func (t toolbox) addDesktop() {
	addSandboxTool(t, "take_screenshot", "Take a screenshot", looks,
		"See the screen of a sandbox of the template desktop. To open a page there, use run_command with `ramet-desktop open URL`.", takeScreenshot)
	addSandboxTool(t, "use_mouse", "Use the mouse", executes, "Click, move, drag or scroll on a sandbox's desktop. Take a screenshot to see what it did.", useMouse)
	addSandboxTool(t, "use_keyboard", "Use the keyboard", executes, "Type text and press keys in the focused window of a sandbox's desktop.", useKeyboard)
}

func onDesktop(ctx context.Context, sandbox *ramet.Sandbox, words ...any) (string, error) {
	command := ramet.Command{Argv: []string{"ramet-desktop"}, Timeout: 10 * time.Minute}
	for _, word := range words {
		command.Argv = append(command.Argv, fmt.Sprint(word))
	}
	result, err := cancellable(ctx, sandbox, func(key string) (ramet.Result, error) {
		command.IdempotencyKey = key
		return sandbox.Exec(ctx, command)
	})
	if ramet.Is(err, ramet.CommandNotFound) {
		return "", errors.New("this sandbox has no desktop; the user can give this MCP server the template desktop")
	}
	if err != nil {
		return "", err
	}
	if result.ExitCode != 0 {
		return "", fmt.Errorf("%.1000s", cmp.Or(lastLine(result.Stderr), describeExit(result.Exit, command.Timeout)))
	}
	return result.Stdout, nil
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

func takeScreenshot(ctx context.Context, sandbox *ramet.Sandbox, _ inSandbox, a *answer) error {
	picture, err := onDesktop(ctx, sandbox, "screenshot", "png")
	if err == nil && len(picture) > maxImageBytes {
		picture, err = onDesktop(ctx, sandbox, "screenshot", "jpg")
	}
	if err != nil {
		return err
	}
	image, err := asImage([]byte(picture))
	if err != nil {
		return fmt.Errorf("the screenshot cannot be shown: %w", err)
	}
	a.images = append(a.images, image)
	a.note("The whole screen, unscaled.")
	return nil
}

// words returns the arguments of ramet-desktop, or nil for an action that is unknown or not complete.
func (in mouseInput) words() []any {
	if direction, isScroll := strings.CutPrefix(in.Action, "scroll_"); isScroll {
		return []any{"scroll", in.X, in.Y, direction, cmp.Or(in.Amount, 3)}
	}
	switch in.Action {
	case "click":
		return []any{"click", in.X, in.Y, "left", 1}
	case "double_click":
		return []any{"click", in.X, in.Y, "left", 2}
	case "right_click":
		return []any{"click", in.X, in.Y, "right", 1}
	case "middle_click":
		return []any{"click", in.X, in.Y, "middle", 1}
	case "move":
		return []any{"move", in.X, in.Y}
	case "drag":
		if in.ToX != nil && in.ToY != nil {
			return []any{"drag", in.X, in.Y, *in.ToX, *in.ToY}
		}
	}
	return nil
}

func useMouse(ctx context.Context, sandbox *ramet.Sandbox, in mouseInput, a *answer) error {
	words := in.words()
	if words == nil {
		return fmt.Errorf("action: %.50q is not one of those listed, or is a drag without to_x and to_y", in.Action)
	}
	if _, err := onDesktop(ctx, sandbox, words...); err != nil {
		return err
	}
	a.note("done")
	return nil
}

func useKeyboard(ctx context.Context, sandbox *ramet.Sandbox, in keyboardInput, a *answer) error {
	if in.Text == "" && len(in.Keys) == 0 {
		return errors.New("give text, keys or both")
	}
	if in.Text != "" {
		if _, err := onDesktop(ctx, sandbox, "type", in.Text); err != nil {
			return err
		}
		a.note("typed")
	}
	if len(in.Keys) == 0 {
		return nil
	}
	words := []any{"press"}
	for _, key := range in.Keys {
		words = append(words, key)
	}
	if _, err := onDesktop(ctx, sandbox, words...); err != nil {
		return err
	}
	a.note("pressed")
	return nil
}
