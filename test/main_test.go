package test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"ramet/internal/app/server"
	"ramet/internal/fleet/fence"
	"ramet/internal/image/build/frontend"
	"ramet/internal/image/builtin"
	"ramet/internal/image/fetcher"
	"ramet/internal/image/layer"
	"ramet/internal/network/gateway"
	"ramet/internal/sandbox"
)

const adminKey = "e2b_0123456789abcdef0123456789abcdef01234567"

var binary, _ = filepath.Abs("../bin/ramet")

// patience bounds every wait. It decides only how soon a test that would hang fails.
var patience = time.Minute

// slowdown stretches the times that tests give sandboxes and commands, on an emulated host.
var slowdown time.Duration = 1

// isolation is the servers' default. With microvm the same tests run on that back end, emulated unless RAMET_TEST_ACCEL is kvm.
var (
	isolation = cmp.Or(os.Getenv("RAMET_TEST_ISOLATION"), sandbox.GVisor)
	accel     = cmp.Or(os.Getenv("RAMET_TEST_ACCEL"), "tcg")
	onMicroVM = isolation == sandbox.MicroVM
)

// byBackEnd picks what is right on the one that is being tested.
func byBackEnd[Value any](gvisor, microvm Value) Value {
	if onMicroVM {
		return microvm
	}
	return gvisor
}

// onlyOnGVisor is for a test of what microVMs do not have.
func onlyOnGVisor(t *testing.T, what string) {
	if onMicroVM {
		t.Skip("a microVM has no " + what)
	}
}

// soaking is set in the long tier.
var soaking bool

func scaled(usually, whenSoaking int) int {
	if soaking {
		return whenSoaking
	}
	return usually
}

func seed() uint64 {
	seed, _ := strconv.ParseUint(os.Getenv("RAPID_SEED"), 10, 64)
	return seed
}

func withSpares(o *server.Options) { o.PoolSize = 2 }

func showBuild(step string) { fmt.Println("building a template:", step) }

func TestMain(m *testing.M) {
	gateway.RunIfAsked()
	layer.RunIfAsked()
	fetcher.RunIfAsked()
	frontend.RunIfAsked()
	fence.RunIfAsked()
	if factor, err := strconv.Atoi(os.Getenv("RAMET_TEST_SLOWDOWN")); err == nil {
		slowdown = time.Duration(factor)
		patience *= slowdown
	}
	_, err := os.Stat(binary)
	if err == nil {
		err = errors.Join(errorOf(builtin.Base.Image(context.Background(), showBuild)), errorOf(builtin.MicroVMKit.Image(context.Background(), showBuild)))
	}
	if err == nil {
		err = errors.Join(os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin"), leaveHostNetwork())
	}
	if err != nil {
		fmt.Println("these tests need root and a build; run make test:", err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}
