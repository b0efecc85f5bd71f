// Package internal has no code. Its tests hold the packages below this folder to the architecture,
// and the table of layers in architecture_test.go says which package may import which.
package internal
