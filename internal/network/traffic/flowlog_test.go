package traffic

import (
	"strconv"
	"testing"
)

func TestManySandboxesCannotFloodTheFlowLog(t *testing.T) {
	const sandboxes = 2 * crowdedEntries / MaxEntries
	var log FlowLog
	for id := range sandboxes {
		for port := range uint16(MaxEntries) {
			log.Add(strconv.Itoa(id), Destination{Protocol: TCP, Port: port, Outcome: Refused}, Amount{Count: 1})
		}
	}
	modest := Destination{Protocol: TCP, Port: 443, Outcome: Allowed}
	log.Add("modest", modest, Amount{Count: 1})
	if got := log.Take("modest")["modest"]; len(got) != 1 || got[0].Destination != modest {
		t.Errorf("a modest sandbox has the entries %v", got)
	}

	var entries int
	var attempts int64
	for batch := log.Take(AllSandboxes); len(batch) > 0; batch = log.Take(AllSandboxes) {
		for _, taken := range batch {
			entries += len(taken)
			for _, entry := range taken {
				attempts += entry.Count
			}
		}
	}
	if entries > crowdedEntries+sandboxes*(entriesWhenCrowded+1) || attempts != sandboxes*MaxEntries {
		t.Errorf("%d entries count %d attempts", entries, attempts)
	}
	if log.entries != 0 {
		t.Errorf("an empty log counts %d entries", log.entries)
	}
}
