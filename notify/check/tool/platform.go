package tool

import (
	"context"
	_ "embed" // for the platform's script
	"io/fs"
	"regexp"
	"slices"
)

//go:embed supabase.sql
var supabasePlatform string

var (
	usesSupabase = regexp.MustCompile(`(?i)\bauth"?\."?(users|uid|jwt|role)\b|\bstorage"?\."?(objects|buckets)\b|` +
		`\b(service_role|supabase_\w+)\b|\b(to|from)\s+"?(anon|authenticated)\b|\bschema\s+"?extensions\b`)
	// ownPlatform is SQL that creates what supabase.sql does, and so could not follow it.
	ownPlatform = regexp.MustCompile(`(?i)\bcreate\s+(schema\s+"?(auth|cron|extensions|graphql|net|realtime|storage|vault)|` +
		`(role|user)\s+"?(anon|authenticated|service_role)|table\s+(if\s+not\s+exists\s+)?"?auth"?\."?users)\b`)
)

// reliesOnSupabase reports whether a history names what Supabase provides, and does
// not create that itself.
func reliesOnSupabase(texts []string) bool {
	return slices.ContainsFunc(texts, usesSupabase.MatchString) && !slices.ContainsFunc(texts, ownPlatform.MatchString)
}

// onSupabase is another tool than Supabase's, which migrates a Supabase database.
type onSupabase struct{ Source }

func (s onSupabase) About() About {
	about := s.Source.About()
	about.Platform = supabasePlatform
	return about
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
