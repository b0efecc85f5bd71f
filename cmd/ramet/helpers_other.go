//go:build !linux

package main

func runHelperIfAsked() {}
