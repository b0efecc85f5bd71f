package agent

import (
	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// unseenEnds are the latest commands and cells that ended after whoever had started them had gone.
type unseenEnds chan guest.End

func (ends unseenEnds) note(p *process) {
	for p.starters.Load() == 0 {
		select {
		case ends <- guest.End{Process: p.describe(), Cell: p.isCell, Code: p.code}:
			return
		default:
			ends.dropOldest()
		}
	}
}

func (ends unseenEnds) dropOldest() {
	select {
	case <-ends:
	default:
	}
}

func (ends unseenEnds) clear() {
	for len(ends) > 0 {
		ends.dropOldest()
	}
}

func (a *agent) sendEnds(_ *struct{}, stream *wire.Stream) error {
	for {
		select {
		case end := <-a.ends:
			if err := stream.SendJSON(guest.TagValue, end); err != nil {
				return err
			}
		case <-stream.Done():
			return nil
		}
	}
}
