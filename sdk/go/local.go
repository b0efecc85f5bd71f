package ramet

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
)

// DefaultURL is where a server listens unless told otherwise.
const DefaultURL = "http://127.0.0.1:7070"

// LocalServerFile is where, below the home directory, a server leaves a LocalServer for the user who has started it.
const LocalServerFile = ".config/ramet/local.json"

// adminKeyFile is where a server with the default data directory keeps its key, for root.
const adminKeyFile = "/var/lib/ramet/api-key"

// LocalServer says how to reach the server on this machine.
type LocalServer struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	APIKey  string `json:"api_key"`
}

// findServer fills in what is not given. A key from a file goes to no other server than its own,
// and a key that is given goes to no URL from a file, which may be stale.
func findServer(url, key string) (string, string) {
	url, key = cmp.Or(url, os.Getenv("RAMET_URL")), strings.TrimSpace(cmp.Or(key, os.Getenv("RAMET_API_KEY")))
	var local LocalServer
	if home, err := os.UserHomeDir(); err == nil && key == "" {
		stored, _ := os.ReadFile(filepath.Join(home, LocalServerFile)) // The server says so if a key is missing.
		_ = json.Unmarshal(stored, &local)
	}
	if url = strings.TrimRight(cmp.Or(url, local.URL, DefaultURL), "/"); !strings.Contains(url, "://") {
		url = "http://" + url
	}
	if key == "" && url == DefaultURL {
		stored, _ := os.ReadFile(adminKeyFile)
		key = strings.TrimSpace(string(stored))
	}
	if key == "" && url == local.URL {
		key = local.APIKey
	}
	return url, key
}
