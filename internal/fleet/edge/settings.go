package edge

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/BurntSushi/toml"
	"golang.org/x/net/http/httpguts"

	"ramet/internal/sys/config"
	"ramet/internal/sys/region"
)

// Settings are what a file of regions says.
type Settings struct {
	Default         region.Name `toml:"default"`
	Deadline        duration    `toml:"deadline"`
	TrustedProxies  []network   `toml:"trusted-proxies"`
	LatitudeHeader  string      `toml:"latitude-header"`
	LongitudeHeader string      `toml:"longitude-header"`
	MaxMind         string      `toml:"maxmind"`
	Regions         []Region    `toml:"region"`
}

// Region is one server, or a fleet.
type Region struct {
	Name      region.Name `toml:"name"`
	URL       string      `toml:"url"`
	Latitude  *float64    `toml:"latitude"`
	Longitude *float64    `toml:"longitude"`
}

const maxRegions = 64

// duration refuses a bare number, which would be nanoseconds.
type duration struct{ time.Duration }

func (d *duration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = time.ParseDuration(string(text))
	return err
}

// network is a range of addresses, or a single address.
type network struct{ netip.Prefix }

func (n *network) UnmarshalText(text []byte) error {
	if address, err := netip.ParseAddr(string(text)); err == nil {
		n.Prefix = netip.PrefixFrom(address, address.BitLen())
		return nil
	}
	prefix, err := netip.ParsePrefix(string(text))
	if err != nil {
		return fmt.Errorf("%.50q is not an address, or a range such as 10.0.0.0/8", text)
	}
	n.Prefix = prefix
	return nil
}

// ReadSettings reads a file of regions. It takes the path of the MaxMind database as relative to that file.
func ReadSettings(path string) (Settings, error) {
	text, err := config.ReadText(path)
	if err != nil {
		return Settings{}, err
	}
	s, err := parseSettings(text)
	if err != nil {
		return s, fmt.Errorf("%s: %w", path, err)
	}
	if s.MaxMind != "" && !filepath.IsAbs(s.MaxMind) {
		s.MaxMind = filepath.Join(filepath.Dir(path), s.MaxMind)
	}
	return s, nil
}

func parseSettings(text string) (Settings, error) {
	s := Settings{Deadline: duration{time.Minute}}
	read, err := toml.Decode(text, &s)
	if err != nil {
		return s, err
	}
	if unknown := read.Undecoded(); len(unknown) > 0 {
		return s, fmt.Errorf("there is no setting %.100q", unknown[0].String())
	}
	if len(s.Regions) == 0 || len(s.Regions) > maxRegions {
		return s, fmt.Errorf("it must have from 1 to %d of [[region]]", maxRegions)
	}
	for i, r := range s.Regions {
		if err := r.check(s.Regions[:i]); err != nil {
			return s, fmt.Errorf("region %d, %.50q: %w", i+1, r.Name, err)
		}
	}
	hasHeaders := s.LatitudeHeader != "" || s.LongitudeHeader != ""
	switch {
	case !slices.ContainsFunc(s.Regions, func(r Region) bool { return r.Name == s.Default }):
		return s, fmt.Errorf("default: %.50q is not the name of a region", s.Default)
	case s.Deadline.Duration < time.Second || s.Deadline.Duration > time.Hour:
		return s, errors.New("deadline must be from 1s to 1h")
	case hasHeaders && (!httpguts.ValidHeaderFieldName(s.LatitudeHeader) || !httpguts.ValidHeaderFieldName(s.LongitudeHeader)):
		return s, errors.New("latitude-header and longitude-header must both name a header")
	case hasHeaders && len(s.TrustedProxies) == 0:
		return s, errors.New("latitude-header needs trusted-proxies, the addresses that it is believed from")
	}
	return s, nil
}

// isOrigin reports whether a URL has nothing but the scheme http or https, a host and a port.
func isOrigin(text string) bool {
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" || (address.Scheme != "http" && address.Scheme != "https") {
		return false
	}
	return strings.EqualFold(strings.TrimSuffix(text, "/"), address.Scheme+"://"+address.Host)
}

func (r Region) check(earlier []Region) error {
	if err := r.Name.Check(); err != nil {
		return fmt.Errorf("name: %w", err)
	}
	switch {
	case !isOrigin(r.URL):
		return errors.New("url must be such as https://eu.example.com, with no path")
	case r.Latitude == nil || !(math.Abs(*r.Latitude) <= 90):
		return errors.New("latitude must be from -90 to 90")
	case r.Longitude == nil || !(math.Abs(*r.Longitude) <= 180):
		return errors.New("longitude must be from -180 to 180")
	}
	for _, other := range earlier {
		if other.Name == r.Name {
			return errors.New("name is used twice")
		}
		if other.Name.Code() == r.Name.Code() {
			return fmt.Errorf("name has the same code in ids as %s; change the newer of the two", other.Name)
		}
	}
	return nil
}
