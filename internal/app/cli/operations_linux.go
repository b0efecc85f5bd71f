package cli

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/pflag"

	"ramet/internal/app/server"
	"ramet/internal/project/usage"
)

// prices returns each price by its unit, which is also the end of its flag's name.
func prices(r *usage.Rates) map[string]*float64 {
	return map[string]*float64{
		"cpu-hour":          &r.CPUHour,
		"reserved-cpu-hour": &r.ReservedCPUHour,
		"memory-gib-hour":   &r.MemoryGiBHour,
		"disk-gib-month":    &r.DiskGiBMonth,
		"archive-gib-month": &r.ArchiveGiBMonth,
		"sent-gib":          &r.SentGiB,
		"received-gib":      &r.ReceivedGiB,
	}
}

const maxPrice uint32 = math.MaxUint32

func checkOperations(options server.Options) error {
	for unit, price := range prices(&options.Rates) {
		if !isWithin(*price, float64(maxPrice)) {
			return fmt.Errorf("--price-%s must be from 0 to %d", unit, maxPrice)
		}
	}
	if min(options.Archive.After, options.Archive.Grace, options.Keep.Events, options.Keep.Usage, options.Keep.Audit) < 0 {
		return errors.New("the times of --archive-* and --keep-* cannot be negative")
	}
	if options.ImageStore.Grace < time.Second {
		return errors.New("--image-store-grace must be at least 1s")
	}
	if options.Rates.Currency == "" {
		return errors.New("--currency cannot be empty")
	}
	return nil
}

// operationsFlags defines the server's flags for volumes, the archive, the image store, prices, and how long records are kept.
func operationsFlags(flags *pflag.FlagSet, options *server.Options) {
	const day = 24 * time.Hour
	flags.StringArrayVar(&options.HostFolders, "host-folder", nil, "offer a folder as a read-only volume, to all or to one project: `[PROJECT/]NAME=PATH`")
	archive := &options.Archive
	flags.StringVar(&archive.Location, "archive", "", "a directory or s3://BUCKET/PREFIX for paused sandboxes and snapshots that nobody uses")
	flags.StringVar(&archive.S3.Endpoint, "archive-endpoint", "", "the `URL` of an S3-compatible store (default Amazon's)")
	flags.StringVar(&archive.S3.Region, "archive-region", "", "the bucket's region (default the one that the store names)")
	flags.DurationVar(&archive.After, "archive-after", 7*day, "archive a paused sandbox or a snapshot that is unused for this long; 0 archives only on request")
	flags.DurationVar(&archive.Grace, "archive-grace", 7*day, "how long the archive keeps what is no longer needed, for copies of the database that still name it")
	images := &options.ImageStore
	flags.StringVar(&images.Location, "image-store", "", "a directory or s3://BUCKET/PREFIX that keeps all images, so that the disk needs only what is being read")
	flags.StringVar(&images.S3.Endpoint, "image-store-endpoint", "", "the `URL` of an S3-compatible store (default Amazon's)")
	flags.StringVar(&images.S3.Region, "image-store-region", "", "the bucket's region (default the one that the store names)")
	flags.DurationVar(&images.Grace, "image-store-grace", 7*day, "how long the image store keeps what is no longer needed, for copies of the database that still name it")
	flags.DurationVar(&options.Keep.Events, "keep-events", 7*day, "how long events stay; 0 is for ever")
	flags.DurationVar(&options.Keep.Usage, "keep-usage", 400*day, "how long usage stays; 0 is for ever")
	flags.DurationVar(&options.Keep.Audit, "keep-audit", 90*day, "how long the audit log's entries stay; 0 is for ever")
	flags.StringVar(&options.Rates.Currency, "currency", "USD", "the unit of the prices")
	for unit, price := range prices(&options.Rates) {
		flags.Float64Var(price, "price-"+unit, 0, "the price of one "+unit)
	}
}
