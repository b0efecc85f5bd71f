// Package config reads the files that people write by hand: the server's settings in TOML, and lists of
// environment variables. It also decides the order in which flags, variables and the settings file count.
package config
