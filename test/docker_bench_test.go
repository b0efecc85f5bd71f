//go:build docker

package test

import "testing"

func TestDockerBenchScenario(t *testing.T) {
	samples, judged := startDockerServer(t).benchWork("--stack-images " + tools + "/stack/images.tar compose")
	equal(t, samples["compose: up --wait"], 1)
	equal(t, samples["compose: memory private to a copy"], 5)
	equal(t, judged, []string{
		"compose: fork 1, to its first answer",
		"compose: memory private to a copy",
		"compose: fork 1 under write load, to its first answer",
	})
}
