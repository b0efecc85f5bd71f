package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"ramet/internal/app/server"
	"ramet/internal/fleet"
)

func (a *app) importCommand() *cobra.Command {
	return a.withServerFlags(&cobra.Command{
		Use: "import", Short: "Move a single machine's data into a new fleet",
		Long: "Move a single machine's data into a new fleet, as root and while its server is stopped. Give the flags that it will be started with.\n" +
			"If it has an archive, give that too. It is then the fleet's first node, and its running sandboxes run on.",
	}, server.Import)
}

func fleetFlags(flags *pflag.FlagSet, options *server.Options) {
	node, bucket := &options.Fleet, &options.Bucket
	flags.StringVar(&node.Database, "database", "", "join the fleet of this PostgreSQL `URL`; give its password in PGPASSWORD, or all of it in RAMET_DATABASE")
	flags.StringVar(&bucket.Location, "bucket", "", "the fleet's s3://BUCKET/PREFIX")
	flags.StringVar(&bucket.S3.Endpoint, "bucket-endpoint", "", "the `URL` of an S3-compatible store (default Amazon's)")
	flags.StringVar(&bucket.S3.Region, "bucket-region", "", "the bucket's region (default the one that the store names)")
	flags.DurationVar(&bucket.Grace, "bucket-grace", 24*time.Hour, "how long the bucket keeps what is no longer needed, for backups of the database")
	flags.StringVar(&node.Name, "node-name", "", "this node's, which its data directory then keeps (default the host's)")
	flags.StringVar(&node.Listen, "node-listen", "", "the `HOST:PORT` to serve the other nodes on")
	flags.StringVar(&node.Address, "node-address", "", "the `HOST:PORT` at which they reach that (default the same)")
	flags.Float64Var(&node.Price, "node-price", 0, "what an hour of this node costs; cheaper ones are filled first")
	flags.BoolVar(&options.Limits.AwaitNodes, "await-nodes", false, "hold a create that no present node could run, for an autoscaler to add one")
	flags.BoolVar(&options.SaveOnStop, "save-on-stop", false, "before stopping, move the sandboxes to other nodes, and pause those that are left")
	flags.StringVar((*string)(&options.Region), "region", "", "this server's, as the edge's file of regions names it")
	flags.StringVar(&options.Home, "home", "", "the `URL` of the default region, whose keys are to work here too")
	flags.DurationVar(&node.Lease, "lease", fleet.DefaultLease, "how long this node may be silent before it is lost")
}

// checkFleet takes an archive only for an import, which empties that.
func checkFleet(options *server.Options, isImport bool) error {
	node, bucket := options.Fleet, &options.Bucket
	bucket.S3.AccessKey, bucket.S3.SecretKey, bucket.S3.SessionToken = options.Archive.S3.AccessKey, options.Archive.S3.SecretKey, options.Archive.S3.SessionToken
	_, _, addressErr := net.SplitHostPort(cmp.Or(node.Address, ":"))
	home, homeErr := url.Parse(options.Home)
	switch {
	case options.Region != "" && options.Region.Check() != nil:
		return fmt.Errorf("--region: %w", options.Region.Check())
	case options.Home != "" && (homeErr != nil || home.Host == "" || (home.Scheme != "http" && home.Scheme != "https")):
		return fmt.Errorf("--home: %.100q is not a URL such as https://eu.example.com", options.Home)
	case options.Home != "" && options.AdminKey == "":
		return errors.New("--home needs RAMET_API_KEY, the same in all regions")
	case !(node.Price >= 0 && node.Price <= math.MaxUint32):
		return fmt.Errorf("--node-price must be from 0 to %d", uint32(math.MaxUint32))
	case (node.Database == "") != (bucket.Location == ""):
		return errors.New("a fleet needs both --database and --bucket")
	case node.Database == "" && node.Name+node.Listen+node.Address != "":
		return errors.New("--node-name, --node-listen and --node-address need --database and --bucket")
	case node.Database == "":
	case !strings.HasPrefix(bucket.Location, "s3://"):
		return fmt.Errorf("--bucket: %q is not s3://BUCKET/PREFIX", bucket.Location)
	case node.Listen == "" && !isImport:
		return errors.New("--node-listen must say where to serve the other nodes, such as 10.0.0.5:7071")
	case addressErr != nil:
		return fmt.Errorf("--node-address: %q is not HOST:PORT", node.Address)
	case node.Lease < fleet.MinLease || node.Lease > time.Hour:
		return fmt.Errorf("--lease must be from %v to 1h", fleet.MinLease)
	case bucket.Grace < 2*node.Lease:
		return errors.New("--bucket-grace must be at least twice --lease")
	case options.Archive.Location != "" && !isImport:
		return errors.New("--archive is for a single machine; a fleet has every pause and snapshot in its bucket")
	}
	return nil
}
