package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	ramet "ramet/sdk/go"
)

// composeNames are the files that Compose looks for by itself.
var composeNames = []string{"compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"}

// buildSources are what the flags and arguments of a build name.
type buildSources struct {
	// dir is empty if it was not given.
	dir string
	// from and file are the flags --from and --file.
	from, file   string
	composeFiles []string
}

// buildPlan says what a build is made from. Each field may be empty.
type buildPlan struct {
	dockerfile string
	compose    *ramet.Compose
	contextDir string
}

// plan prefers a directory's Dockerfile to its Compose file, unless a flag asks for the latter.
func (s buildSources) plan() (buildPlan, error) {
	if isYAML(s.file) {
		s.composeFiles = append([]string{s.file}, s.composeFiles...)
		s.file = ""
	}
	if len(s.composeFiles) > 0 {
		return s.planStack()
	}
	if s.from != "" {
		return buildPlan{}, nil
	}
	plan := buildPlan{dockerfile: s.file, contextDir: filepath.Clean(s.dir)}
	if plan.dockerfile != "" {
		return plan, nil
	}
	hasFile := func(name string) bool {
		_, err := os.Stat(filepath.Join(plan.contextDir, name))
		return err == nil
	}
	if !hasFile("Dockerfile") && hasFile("dockerfile") {
		plan.dockerfile = filepath.Join(plan.contextDir, "dockerfile")
		return plan, nil
	}
	if !hasFile("Dockerfile") && slices.ContainsFunc(composeNames, hasFile) {
		plan.compose = &ramet.Compose{}
		return plan, nil
	}
	plan.dockerfile = filepath.Join(plan.contextDir, "Dockerfile")
	return plan, nil
}

func (s buildSources) planStack() (buildPlan, error) {
	plan := buildPlan{dockerfile: s.file, compose: &ramet.Compose{}, contextDir: s.dir}
	if plan.contextDir == "" {
		plan.contextDir = filepath.Dir(s.composeFiles[0])
	}
	for _, file := range s.composeFiles {
		inContext, err := pathWithin(plan.contextDir, file)
		if err != nil {
			return buildPlan{}, err
		}
		plan.compose.Files = append(plan.compose.Files, inContext)
	}
	return plan, nil
}

func isYAML(file string) bool {
	extension := filepath.Ext(file)
	return extension == ".yaml" || extension == ".yml"
}

// pathWithin returns a file's path from a directory, with forward slashes.
// It takes the file from the working directory as -f does, or else from that directory.
func pathWithin(dir, file string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	fromHere, err := filepath.Abs(file)
	if err != nil {
		return "", err
	}
	for _, candidate := range []string{fromHere, filepath.Join(dir, file)} {
		relative, err := filepath.Rel(dir, candidate)
		if err != nil || !filepath.IsLocal(relative) {
			continue
		}
		if _, err := os.Stat(candidate); err == nil {
			return filepath.ToSlash(relative), nil
		}
	}
	return "", fmt.Errorf("%s is not a file in the build's directory, %s", file, dir)
}
