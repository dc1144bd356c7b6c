package conninfo

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// pgx takes a parameter that it does not know for a setting of the server's, which
// then refuses the connection. This file deals with those that are the client's.

// dispensable parameters change neither which server is reached nor how safely.
var dispensable = []string{
	// libpq's. Go keeps connections alive by itself, and hosts are tried in order
	// so that all our connections reach the same one.
	"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout", "load_balance_hosts",
	"fallback_application_name", "replication", "sslcompression", "sslkeylogfile", "gsslib", "gssdelegation",
	"oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope", "scram_client_key", "scram_server_key",
	// impliedParameters has turned this one into sslmode.
	"requiressl",
	// Prisma's.
	"schema", "pgbouncer", "connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size",
	"max_connection_lifetime", "max_idle_connection_lifetime", "single_use_connections",
}

// applyClientParameters takes them out of what is sent to the server. One that
// asks for a protection is honoured or refused, and never dropped.
func applyClientParameters(config *pgx.ConnConfig) error {
	take := func(name string) string {
		defer delete(config.RuntimeParams, name)
		return config.RuntimeParams[name]
	}
	for _, name := range dispensable {
		take(name)
	}
	oldest, oldestErr := tlsVersion(take("ssl_min_protocol_version"))
	newest, newestErr := tlsVersion(take("ssl_max_protocol_version"))
	if oldestErr != nil || newestErr != nil {
		return errors.New("ssl_min_protocol_version or ssl_max_protocol_version is not valid: write TLSv1.2 or TLSv1.3")
	}
	accept := take("sslaccept")

	var encrypted, verified, socket bool
	for _, attempt := range attempts(config) {
		socket = socket || isSocket(attempt.Host)
		tls := attempt.TLSConfig
		if tls == nil {
			continue
		}
		tls.MinVersion, tls.MaxVersion = oldest, newest
		if accept != "" && accept != "accept_invalid_certs" {
			tls.InsecureSkipVerify, tls.ServerName = false, attempt.Host
		}
		encrypted, verified = true, verified || !tls.InsecureSkipVerify || tls.VerifyPeerCertificate != nil
	}

	for _, unsupported := range []struct {
		applies       bool
		name, instead string
	}{
		{take("gssencmode") == "require" && !socket, "gssencmode=require", "use sslmode=verify-full"},
		{take("sslcrl") != "" && verified, "sslcrl", "leave it out, if you can do without the check for a revoked certificate"},
		{take("sslcrldir") != "" && verified, "sslcrldir", "leave it out, if you can do without the check for a revoked certificate"},
		{take("requirepeer") != "" && socket, "requirepeer", "leave it out, if only the server can write to the socket's folder"},
		{take("sslidentity") != "" && encrypted, "sslidentity", "convert it with openssl pkcs12, and pass sslcert and sslkey"},
	} {
		if unsupported.applies {
			return fmt.Errorf("%s is not supported: %s", unsupported.name, unsupported.instead)
		}
	}
	return resolveTo(config, take("hostaddr"))
}

// tlsVersion returns 0, which is Go's default, for no name.
func tlsVersion(name string) (uint16, error) {
	const first = 0x0301
	if i := slices.Index([]string{"tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3"}, strings.ToLower(name)); i >= 0 {
		return first + uint16(i), nil
	} else if name != "" {
		return 0, errMalformed
	}
	return 0, nil
}

// resolveTo gives each host its address from libpq's hostaddr. The host's name
// is still the one that its certificate must have.
func resolveTo(config *pgx.ConnConfig, hostaddr string) error {
	if hostaddr == "" {
		return nil
	}
	hosts := slices.CompactFunc(attempts(config), func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port })
	addresses := strings.Split(hostaddr, ",")
	byHost := map[string][]string{}
	for i, address := range addresses {
		if _, err := netip.ParseAddr(address); len(addresses) != len(hosts) || address != "" && err != nil {
			return errors.New("hostaddr is not valid: give one numeric address for each host")
		} else if address != "" {
			byHost[hosts[i].Host] = append(byHost[hosts[i].Host], address)
		}
	}
	lookUp := config.LookupFunc
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if addresses, given := byHost[host]; given {
			return addresses, nil
		}
		return lookUp(ctx, host)
	}
	return nil
}

// impliedParameters returns those that pgx must be given, since it sets TLS up
// while it parses, in place of libpq's that it does not know.
func impliedParameters(config *pgx.ConnConfig) map[string]string {
	implied := map[string]string{}
	if address := config.RuntimeParams["hostaddr"]; address != "" && isSocket(config.Host) {
		implied["host"] = address
	}
	inClear := slices.ContainsFunc(attempts(config), func(attempt *pgconn.FallbackConfig) bool { return attempt.TLSConfig == nil })
	if config.RuntimeParams["requiressl"] == "1" && inClear {
		implied["sslmode"] = "require"
	}
	return implied
}

// urlParts matches a URL, and splits it before its query as libpq does.
var urlParts = regexp.MustCompile(`(?s)^(postgres(?:ql)?://(?:[^@/]*@)?[^?]*)\??(.*)$`)

// editQuery returns a URL with its name=value pairs edited, and any other string as it is.
func editQuery(address string, edit func(pairs []string) []string) string {
	parts := urlParts.FindStringSubmatch(address)
	if parts == nil {
		return address
	}
	return parts[1] + "?" + strings.Join(edit(strings.FieldsFunc(parts[2], func(r rune) bool { return r == '&' })), "&")
}

func withParameters(address string, parameters map[string]string) string {
	for name, value := range parameters {
		if urlParts.MatchString(address) {
			address = editQuery(address, func(pairs []string) []string { return append(pairs, name+"="+url.QueryEscape(value)) })
		} else {
			address += " " + name + "=" + Quote(value)
		}
	}
	return address
}

// Quote writes a value for a key=value string.
func Quote(value string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'"
}

// encodeOptions accepts options=-c search_path=app as Prisma does, with bare
// spaces and equals signs, or with + for a space.
func encodeOptions(address string) string {
	return editQuery(address, func(pairs []string) []string {
		for i, pair := range pairs {
			if options, ok := strings.CutPrefix(pair, "options="); ok {
				pairs[i] = "options=" + strings.NewReplacer("=", "%3D", " ", "%20", "-c+", "-c%20", "+-", "%20-").Replace(options)
			}
		}
		return pairs
	})
}

// prismaCertificate rewrites a URL that has sslcert and no sslkey. To libpq that
// is half of a client's certificate, and to Prisma it is the server's root.
func prismaCertificate(address string) (rewritten string, ok bool) {
	rewritten = editQuery(address, func(pairs []string) []string {
		find := func(prefix string) int {
			return slices.IndexFunc(pairs, func(pair string) bool { return strings.HasPrefix(pair, prefix) })
		}
		i := find("sslcert=")
		if ok = i >= 0 && find("sslkey=") < 0 && find("sslrootcert=") < 0; !ok {
			return pairs
		} else if find("sslaccept=accept_invalid_certs") >= 0 {
			return slices.Delete(pairs, i, i+1)
		}
		pairs[i] = "sslrootcert" + strings.TrimPrefix(pairs[i], "sslcert")
		return pairs
	})
	return rewritten, ok
}
