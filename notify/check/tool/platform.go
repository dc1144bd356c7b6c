package tool

import (
	"context"
	_ "embed" // for the platform's script
	"io/fs"
	"regexp"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

//go:embed supabase.sql
var supabasePlatform string

// These match SQL as words gives it.
var (
	usesSupabase = regexp.MustCompile(`\bauth\.(users|identities|uid|jwt|role|email)\b|\bstorage\.(objects|buckets)\b|\bextensions\.\w+ ?\(|` +
		`\b(to|role|revoke [^;]* from) (\w+ ?, ?)*(anon|authenticated|service_role|supabase_\w+)\b|\bschema extensions\b|` +
		`\bsupabase_(functions|migrations)\.|\b(publication|extension|exists) supabase_\w+`)
	// ownPlatform is SQL that creates what supabase.sql does, and so could not follow it.
	ownPlatform = regexp.MustCompile(`\bcreate (schema (auth|cron|extensions|graphql|net|realtime|storage|vault)|` +
		`(role|user) (anon|authenticated|service_role)|table (if not exists )?auth\.users)\b`)
)

// reliesOnSupabase reports whether a history names what Supabase provides, and does
// not create that itself.
func reliesOnSupabase(texts []string) (relies bool) {
	for _, text := range texts {
		text = words(text)
		if relies = relies || usesSupabase.MatchString(text); ownPlatform.MatchString(text) {
			return false
		}
	}
	return relies
}

// words returns SQL in lower case, with single spaces, and without quotes, comments or
// strings, but for the bodies of functions and DO blocks.
func words(sql string) string {
	var all []string
	for scanner := sqltext.NewScanner(sql); ; {
		switch token, ok := scanner.Token(); {
		case !ok:
			return strings.ReplaceAll(strings.ToLower(strings.Join(all, " ")), " . ", ".")
		case token.Kind == sqltext.String && token.Text[0] == '$':
			all = append(all, words(strings.ReplaceAll(token.Text, "$", " ")))
		case token.Kind != sqltext.String && token.Kind != sqltext.Comment:
			all = append(all, token.Text)
		}
	}
}

// onSupabase is another tool than Supabase's, which migrates a Supabase database.
type onSupabase struct{ Source }

func (s onSupabase) About() About {
	about := s.Source.About()
	about.Platform = supabasePlatform
	return about
}

func (s onSupabase) Read(ctx context.Context, folder fs.FS) ([]Migration, error) {
	notify.Progress(ctx, "the migrations use Supabase's roles or schemas, so the scratch database gets stand-ins for those")
	return s.Source.Read(ctx, folder)
}

// withPlatform gives source what Supabase provides, if the folder relies on that.
func withPlatform(source Source, folder fs.FS) Source {
	// What is wrong with the folder is for the caller's own Read to report.
	migrations, _ := source.Read(context.Background(), folder)
	var texts []string
	for _, m := range migrations {
		texts = append(texts, m.Up.SQL)
	}
	if reliesOnSupabase(texts) {
		return onSupabase{source}
	}
	return source
}
