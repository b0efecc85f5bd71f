package e2b

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/image/template"
	"ramet/internal/project/fairshare"
)

func TestTheLogsOfAllBuildsShareOneLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, count = 4 << 20, 20
		all := newBuilds(limit)
		defer all.close()
		run := func(project, id string, lines int) *build {
			if err := all.add(project, template.Request{Build: id}); err != nil {
				t.Fatal(err)
			}
			b := all.find(project, id)
			b.note(strings.Repeat(strings.Repeat("x", 900)+"\n", lines) + "the end\n")
			b.end("")
			if last := b.log[len(b.log)-1].Message; last != "the end" {
				t.Fatalf("the log ends in %.20q", last)
			}
			return b
		}

		kept := 0
		for i := range count {
			kept += run("noisy", fmt.Sprint(i), 1000).logBytes
		}
		if kept > limit+count*fairshare.Uncounted {
			t.Errorf("the logs take %d bytes", kept)
		}
		if lines := len(run("other", "a", 200).log); lines != 201 {
			t.Errorf("another project's log has %d lines", lines)
		}

		time.Sleep(2*keptFor + time.Second)
		if free := all.logMemory.Free(); free != limit {
			t.Errorf("%d bytes are free once the builds are forgotten", free)
		}
	})
}
