package controller

import (
	"fmt"
	"net"
	"slices"
	"testing"
)

func TestALinkLocalResolverIsGivenTheNumberOfItsInterface(t *testing.T) {
	loopback, err := net.InterfaceByName("lo")
	if err != nil {
		t.Fatal(err)
	}
	got, err := parseResolvers([]string{"fe80::1%lo", "[fe80::1%lo]:54", "fe80::1%7", "192.0.2.1"})
	want := []string{
		fmt.Sprintf("[fe80::1%%%d]:53", loopback.Index),
		fmt.Sprintf("[fe80::1%%%d]:54", loopback.Index),
		"[fe80::1%7]:53",
		"192.0.2.1:53",
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}
