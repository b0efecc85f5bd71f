// This keeps the Go tools out of node_modules.
module ramet/internal/api/dashboard/web
