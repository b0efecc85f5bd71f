package systrap

import (
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
)

const (
	modelPages = 24
	modelPage  = 4096
)

// page is what an address maps. Its zero value is nothing.
type page struct {
	fd, prot, offset uint64
}

type pages [modelPages]page

func (p *pages) apply(call hostCall) {
	first := call.args[0] / modelPage
	for i := range min(call.args[1]/modelPage, modelPages-first) {
		p[first+i] = page{}
		if call.sysno == unix.SYS_MMAP {
			p[first+i] = page{fd: call.args[4], prot: call.args[2], offset: call.args[5] + i*modelPage}
		}
	}
}

func randomMapping(random *rand.Rand) mapping {
	start := random.IntN(modelPages)
	end := start + 1 + random.IntN(min(6, modelPages-start))
	m := mapping{
		AddrRange: hostarch.AddrRange{Start: hostarch.Addr(start * modelPage), End: hostarch.Addr(end * modelPage)},
		fd:        1 + random.Int32N(2),
		prot:      1 + random.Int32N(2),
		offset:    uint64(start+random.IntN(2)) * modelPage,
	}
	m.isImage = m.fd == 1
	return m
}

// TestMappingTable runs random changes against a model of a stub, through several processes that reuse it.
func TestMappingTable(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var stub pages
		var kept []mapping
		for range 4 {
			kept = runModelProcess(t, random, &stub, kept)
		}
		if t.Failed() {
			t.Fatal("with the seed", seed)
		}
	}
}

func runModelProcess(t *testing.T, random *rand.Rand, stub *pages, leftOver []mapping) (kept []mapping) {
	var wanted pages
	table := newMappingTable()
	table.leftOver = leftOver
	send := func() {
		for _, call := range table.takeCalls(nil) {
			stub.apply(call)
		}
	}
	add := func(m mapping) {
		table.add(m)
		wanted.apply(m.call())
	}
	for _, m := range leftOver {
		if random.IntN(2) == 0 {
			add(m)
		}
	}
	for range random.IntN(30) {
		m := randomMapping(random)
		switch random.IntN(5) {
		case 0, 1:
			add(m)
		case 2:
			table.populate(m.AddrRange)
		case 3:
			table.remove(m.AddrRange)
			wanted.apply(unmapCall(m.AddrRange))
			if len(table.stale) > 0 {
				send()
			}
			if table.leftOver == nil {
				expectNoMoreThan(t, stub, &wanted)
			}
		case 4:
			if table.hasCalls() {
				send()
			}
			if *stub != wanted {
				t.Errorf("the guest would run with %v, and should have %v", *stub, wanted)
			}
		}
	}

	kept = table.imageMappings()
	table.removeAllBut(kept)
	send()
	var left pages
	for _, m := range kept {
		left.apply(m.call())
	}
	if *stub != left {
		t.Errorf("the released stub has %v, and should have %v", *stub, left)
	}
	return kept
}

func expectNoMoreThan(t *testing.T, stub, wanted *pages) {
	for i, mapped := range stub {
		if mapped != (page{}) && mapped != wanted[i] {
			t.Errorf("after an unmapping, page %d is still %v", i, mapped)
		}
	}
}

func TestMappingAgainSendsOnlyWhatIsNew(t *testing.T) {
	table := newMappingTable()
	table.add(mapping{AddrRange: hostarch.AddrRange{End: 4 * modelPage}})
	table.takeCalls(nil)

	table.add(mapping{AddrRange: hostarch.AddrRange{End: 6 * modelPage}})

	calls := table.takeCalls(nil)
	added := mapping{AddrRange: hostarch.AddrRange{Start: 4 * modelPage, End: 6 * modelPage}, offset: 4 * modelPage}
	if len(calls) != 1 || calls[0] != added.call() {
		t.Errorf("got the calls %v, and wanted only %v", calls, added.call())
	}
}

func TestAFailureSparesOnlyDevices(t *testing.T) {
	table := newMappingTable()
	var stub, wanted pages
	for i := range hostarch.Addr(6) {
		m := mapping{AddrRange: hostarch.AddrRange{Start: 2 * i * modelPage, End: (2*i + 2) * modelPage}, fd: int32(i + 1), isDevice: i%3 == 1}
		table.mappings.ReplaceOrInsert(m)
		stub.apply(m.call())
		if m.isDevice {
			wanted.apply(m.call())
		}
	}

	for _, call := range table.dropAllButDevices() {
		stub.apply(call)
	}

	if stub != wanted || table.mappings.Len() != 2 {
		t.Errorf("the stub has %v and the table %d mappings, and they should have %v", stub, table.mappings.Len(), wanted)
	}
}

func TestPollingInVainCostsLittle(t *testing.T) {
	const handovers = 100_000
	var credit pollingCredit
	tries := 0
	for range handovers {
		if credit.polls {
			tries++
			credit.spend(costOfLateness)
		} else {
			credit.slept()
		}
	}
	if tries == 0 || tries > handovers/50 {
		t.Errorf("it polled in %d of %d handovers", tries, handovers)
	}
}
