package cli

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"ramet/internal/app/server"
	"ramet/internal/fleet"
)

func importCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "import",
		Short: "Move a single machine's data into a new fleet",
		Long: "Move a single machine's data into a new fleet. Run this as root while the machine's server is stopped, with the flags that the server will be started with.\n" +
			"If the machine has an archive or an image store, give those too. The machine is then the fleet's first node, and its running sandboxes keep running.",
	}
	return a.withServerFlags(command, checkNode, server.Import)
}

func checkRegion(options server.Options) error {
	if options.Region != "" {
		if err := options.Region.Check(); err != nil {
			return fmt.Errorf("--region: %w", err)
		}
	}
	if options.Home == "" {
		return nil
	}
	home, err := url.Parse(options.Home)
	if err != nil || home.Host == "" || (home.Scheme != "http" && home.Scheme != "https") {
		return fmt.Errorf("--home: %.100q is not a URL such as https://eu.example.com", options.Home)
	}
	if options.AdminKey == "" {
		return errors.New("--home needs RAMET_API_KEY, the same in all regions")
	}
	return nil
}

func fleetFlags(flags *pflag.FlagSet, options *server.Options) {
	node := &options.Fleet
	bucket := &options.Bucket
	flags.StringVar(&node.Database, "database", "", "join the fleet of this PostgreSQL `URL`; give the password in PGPASSWORD, or the whole URL in RAMET_DATABASE")
	flags.StringVar(&bucket.Location, "bucket", "", "the fleet's s3://BUCKET/PREFIX")
	flags.StringVar(&bucket.S3.Endpoint, "bucket-endpoint", "", "the `URL` of an S3-compatible store (default Amazon's)")
	flags.StringVar(&bucket.S3.Region, "bucket-region", "", "the bucket's region (default the one that the store names)")
	flags.DurationVar(&bucket.Grace, "bucket-grace", 24*time.Hour, "how long the bucket keeps what is no longer needed, for backups of the database")
	flags.StringVar(&node.Name, "node-name", "", "this node's name, which its data directory then keeps (default the host's name)")
	flags.StringVar(&node.Listen, "node-listen", "", "the `HOST:PORT` to serve the other nodes on")
	flags.StringVar(&node.Address, "node-address", "", "the `HOST:PORT` at which the other nodes reach this one (default --node-listen)")
	flags.Float64Var(&node.Price, "node-price", 0, "what an hour of this node costs; cheaper nodes are filled first")
	flags.BoolVar(&options.Limits.AwaitNodes, "await-nodes", false, "hold a create that no present node could run, for an autoscaler to add one")
	flags.BoolVar(&options.SaveOnStop, "save-on-stop", false, "before stopping, move the sandboxes to other nodes, and pause those that are left")
	flags.StringVar((*string)(&options.Region), "region", "", "this server's region, as the edge's file of regions names it")
	flags.StringVar(&options.Home, "home", "", "the `URL` of the default region, whose keys are to work here too")
	flags.DurationVar(&node.Lease, "lease", fleet.DefaultLease, "how long this node may be silent before it is lost")
}

// checkFleet checks that the flags which make a server a node are given together.
func checkFleet(options server.Options) error {
	node := options.Fleet
	bucket := options.Bucket.Location
	switch {
	case !isWithin(node.Price, float64(maxPrice)):
		return fmt.Errorf("--node-price must be from 0 to %d", maxPrice)
	case (node.Database == "") != (bucket == ""):
		return errors.New("a fleet needs both --database and --bucket")
	case node.Database == "" && (node.Name != "" || node.Listen != "" || node.Address != ""):
		return errors.New("--node-name, --node-listen and --node-address need --database and --bucket")
	case bucket != "" && !strings.HasPrefix(bucket, "s3://"):
		return fmt.Errorf("--bucket: %q is not s3://BUCKET/PREFIX", bucket)
	}
	return nil
}

// checkNode checks the settings that matter only to a node.
func checkNode(options server.Options) error {
	node := options.Fleet
	if node.Database == "" {
		return nil
	}
	if node.Address != "" {
		if _, _, err := net.SplitHostPort(node.Address); err != nil {
			return fmt.Errorf("--node-address: %q is not HOST:PORT", node.Address)
		}
	}
	if node.Lease < fleet.MinLease || node.Lease > time.Hour {
		return fmt.Errorf("--lease must be from %v to 1h", fleet.MinLease)
	}
	if options.Bucket.Grace < 2*node.Lease {
		return errors.New("--bucket-grace must be at least twice --lease")
	}
	return nil
}

// checkNodeForServing is stricter than checkNode, since an import serves nobody, and reads the archive and the image store.
func checkNodeForServing(options server.Options) error {
	if options.Fleet.Database == "" {
		return nil
	}
	if options.Fleet.Listen == "" {
		return errors.New("--node-listen must say where to serve the other nodes, such as 10.0.0.5:7071")
	}
	if err := checkNode(options); err != nil {
		return err
	}
	if options.Archive.Location != "" {
		return errors.New("--archive is for a single machine; a fleet has every pause and snapshot in its bucket")
	}
	if options.ImageStore.Location != "" {
		return errors.New("--image-store is for a single machine; a fleet has every image in its bucket")
	}
	return nil
}
