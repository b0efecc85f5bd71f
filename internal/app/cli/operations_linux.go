package cli

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"ramet/internal/app/server"
	"ramet/internal/project/usage"
)

func prices(r *usage.Rates) map[string]*float64 {
	return map[string]*float64{
		"cpu-hour": &r.CPUHour, "reserved-cpu-hour": &r.ReservedCPUHour, "memory-gib-hour": &r.MemoryGiBHour,
		"disk-gib-month": &r.DiskGiBMonth, "archive-gib-month": &r.ArchiveGiBMonth, "sent-gib": &r.SentGiB, "received-gib": &r.ReceivedGiB,
	}
}

// operationsFlags are the server's for volumes, the archive, prices and its records of the past.
func operationsFlags(flags *pflag.FlagSet, options *server.Options) {
	const day = 24 * time.Hour
	flags.StringArrayVar(&options.HostFolders, "host-folder", nil, "offer a folder as a read-only volume, to all or to one project: `[PROJECT/]NAME=PATH`")
	archive := &options.Archive
	flags.StringVar(&archive.Location, "archive", "", "a directory or s3://BUCKET/PREFIX for paused sandboxes and snapshots that nobody uses")
	flags.StringVar(&archive.S3.Endpoint, "archive-endpoint", "", "the `URL` of an S3-compatible store (default Amazon's)")
	flags.StringVar(&archive.S3.Region, "archive-region", "", "the bucket's region (default the one that the store names)")
	flags.DurationVar(&archive.After, "archive-after", 7*day, "how long they go unused first; 0 archives only on request")
	flags.DurationVar(&archive.Grace, "archive-grace", 7*day, "how long the archive keeps what is no longer needed, for copies of the database that still name it")
	flags.DurationVar(&options.Keep.Events, "keep-events", 7*day, "how long events stay; 0 is for ever")
	flags.DurationVar(&options.Keep.Usage, "keep-usage", 400*day, "how long usage stays; 0 is for ever")
	flags.DurationVar(&options.Keep.Audit, "keep-audit", 90*day, "how long the audit log's entries stay; 0 is for ever")
	flags.StringVar(&options.Rates.Currency, "currency", "USD", "the unit of the prices")
	for unit, price := range prices(&options.Rates) {
		flags.Float64Var(price, "price-"+unit, 0, "the price of one "+unit)
	}
}

// completeOperations checks those, and adds the keys, which are never flags.
func completeOperations(options *server.Options) error {
	for unit, price := range prices(&options.Rates) {
		if !(*price >= 0 && *price <= math.MaxUint32) {
			return fmt.Errorf("--price-%s must be from 0 to %d", unit, uint32(math.MaxUint32))
		}
	}
	if min(options.Archive.After, options.Archive.Grace, options.Keep.Events, options.Keep.Usage, options.Keep.Audit) < 0 {
		return errors.New("the times of --archive-* and --keep-* cannot be negative")
	} else if options.Rates.Currency == "" {
		return errors.New("--currency cannot be empty")
	}
	variable := func(name string) string { return strings.TrimSpace(os.Getenv(name)) }
	options.MetricsKey, options.ArchiveKeys = variable("RAMET_METRICS_KEY"), strings.Fields(strings.ReplaceAll(variable("RAMET_ARCHIVE_KEY"), ",", " "))
	s3 := &options.Archive.S3
	s3.AccessKey, s3.SecretKey, s3.SessionToken = variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"), variable("AWS_SESSION_TOKEN")
	return nil
}
