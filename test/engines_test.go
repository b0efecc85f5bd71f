package test

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"ramet/test/services"
)

const fleetSecret = "the same on all nodes, and of 32 characters or more"

// lease is short for a test, and long for a busy host.
const lease = 8 * time.Second

// engines are a fleet's database and bucket.
type engines struct{ database, bucket *services.Service }

func startEngines(t *testing.T, database, bucket *host) engines {
	useS3Keys(t)
	t.Setenv("RAMET_SECRETS_KEY", fleetSecret)
	e := engines{bucket: services.S3(t, bucket.address, bucket.within), database: services.Postgres(t, database.address, database.within)}
	e.database.Await()
	e.bucket.Await()
	return e
}

func (e engines) flags(name, address string, lease time.Duration) []string {
	return []string{
		"--database", e.database.URL, "--bucket", "s3://" + services.Bucket + "/fleet", "--bucket-endpoint", e.bucket.URL, "--bucket-grace", (2 * lease).String(),
		"--node-name", name, "--node-listen", address, "--lease", lease.String(),
	}
}

// query returns a column.
func (e engines) query(t *testing.T, sql string) []string {
	t.Helper()
	conn, err := pgx.Connect(bounded(t), e.database.URL)
	must(t, err)
	defer conn.Close(bounded(t)) //nolint:errcheck // It was only read.
	rows, _ := conn.Query(bounded(t), sql, pgx.QueryExecModeSimpleProtocol)
	column, err := pgx.CollectRows(rows, pgx.RowTo[string])
	must(t, err)
	return column
}

// awaitBase keeps a second node from storing the same image at the same time.
func (e engines) awaitBase(t *testing.T) {
	for deadline := time.Now().Add(5 * patience); len(e.query(t, `SELECT name FROM bundles WHERE name LIKE 'images/%'`)) == 0; time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the base template is not shared")
		}
	}
}
