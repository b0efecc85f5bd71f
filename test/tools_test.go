package test

import (
	"testing"

	"ramet/internal/app/server"
)

func TestToolsInRealFrameworks(t *testing.T) {
	buildInterpreter(t)
	s := startServer(t, func(o *server.Options) { o.Limits.MemoryMiB = 8192 })
	s.bootAhead("code-interpreter")
	python := packages + "/python/bin/python"
	s.drive([]string{"LANGSMITH_TRACING=false"},
		python+" $DATA/sdks/tools.py anthropic", python+" $DATA/sdks/tools.py openai_agents", python+" $DATA/sdks/tools.py langchain",
		"node "+packages+"/node/tools.mjs "+python, "node "+packages+"/node/tools.cjs "+python,
	)
}
