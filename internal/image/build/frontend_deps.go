package build

import _ "github.com/moby/buildkit/frontend/dockerfile/dockerfile2llb" // The solver is about to use it.
