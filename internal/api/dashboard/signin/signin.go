// Package signin is what the CLI must know of the dashboard, to make a link that signs a browser in.
package signin

import "time"

const (
	// Page is where the dashboard is served.
	Page = "/dashboard/"
	// TicketsPath is where a key gets a ticket. A link carries that in its place, since browsers remember links.
	TicketsPath = Page + "tickets"
	// TicketLife is how long a ticket can be exchanged for its key, once.
	TicketLife = 5 * time.Minute
)
