// Package httptarget is what the targets that speak HTTP share. Their URLs hold
// secrets and their errors are stored and printed, so no error from this package
// quotes a URL or a reply.
//
//	url.go     reading a target's URL, and naming the target after it
//	client.go  sending a request, and hiding secrets in errors and other text
//	retry.go   Retry-After
package httptarget

import (
	"errors"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
)

var (
	hostName = regexp.MustCompile(`^[\pL\pN_.-]+$`)
	// stray finds a query that has lost its question mark, or another URL's credentials.
	stray = regexp.MustCompile(`(?i)[?&\s][^/]*=|(password|secret|token|auth|api.?key|;key)=|:[^/]*@`)
)

// Parse reads a URL. It refuses one so mistyped that a secret may have become its
// host, because network errors name the host. Put "the URL " before its errors.
func Parse(address string) (*url.URL, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, errInvalid
	}
	if _, err := netip.ParseAddr(parsed.Hostname()); err != nil && !hostName.MatchString(parsed.Hostname()) {
		return nil, errInvalid
	}
	// A password with a bare /, ? or # can pass for a port or a host.
	// An @ in a parameter's value is taken as meant.
	firstName, _, _ := strings.Cut(parsed.RawQuery, "=")
	rest := parsed.EscapedPath() + parsed.EscapedFragment() + firstName
	if (parsed.User != nil || strings.Contains(parsed.Host, ":")) && strings.Contains(rest, "@") {
		return nil, errors.New("has an @ after the host: percent-encode the special characters of the password, or write that @ as %40")
	}
	return parsed, nil
}

var errInvalid = errors.New("is not valid: it must be like https://host/path")

// Name returns what a target is shown and stored as: the name that it was given,
// or else its URL without credentials or query.
func Name(given string, address url.URL) (string, error) {
	if given != "" {
		return given, nil
	} else if stray.MatchString(address.Path) {
		return "", errors.New("seems to have a query or credentials in its path, which would be shown and stored: " +
			"start the query with ?, or give the target a name, as in NAME=URL")
	}
	return (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path, RawPath: address.RawPath}).String(), nil
}
