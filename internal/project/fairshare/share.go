// Package fairshare divides what the projects of one host compete for: its disk, its memory, and the server's buffers.
//
// What cannot be taken back is given by one rule: a project may take more while it leaves free an eighth of what
// it holds. So a lone project can have eight ninths, and when one project is refused, every project that holds less
// still has room. The rule needs no count of the projects, and sets nothing aside for one that uses nothing.
//
// Memory can be taken back, by a pause. So any project may use all of it, and the one that holds the most gives way.
package fairshare

// heldPerFree is how many bytes a project may hold for each that it leaves free.
const heldPerFree = 8

// Use is one project's view of a resource, in bytes.
type Use struct {
	Held int64
	// Free is negative if the resource is short.
	Free int64
}

// Floor is what is still free once the project has taken all that it may.
// It stays the same while only that project takes or gives.
func (u Use) Floor() int64 { return max(0, u.Held+u.Free) / (heldPerFree + 1) }

// Room is how much more the project may take. It is negative if the project is beyond its share.
func (u Use) Room() int64 { return u.Free - u.Floor() }

// Holders has the bytes of each project that holds some of a resource.
type Holders map[string]int64

// Largest returns the project that gives way in a shortage, or an empty string if there is none.
func (h Holders) Largest() (largest string) {
	for project, held := range h {
		winsTie := held == h[largest] && project < largest
		if largest == "" || held > h[largest] || winsTie {
			largest = project
		}
	}
	return largest
}

// Total returns what all projects hold together.
func (h Holders) Total() (total int64) {
	for _, held := range h {
		total += held
	}
	return total
}

// YieldsTo returns the project that must make room for one that waits, or nothing. A project must if it holds well over
// an equal part, while the waiting project holds less than an equal part. The margin keeps two that hold about the same from taking turns.
func (h Holders) YieldsTo(waiting string) string {
	projects := int64(len(h))
	if _, holds := h[waiting]; !holds {
		projects++
	}
	equalPart := h.Total() / projects
	largest := h.Largest()
	if h[waiting] >= equalPart || h[largest] <= equalPart+equalPart/heldPerFree {
		return ""
	}
	return largest
}
