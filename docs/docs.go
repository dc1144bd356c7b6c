// Package docs holds the part of the manual that the program prints. It is here
// because Go embeds only files in or below a package's own folder.
package docs

import _ "embed"

// Rules is rules.md, in Markdown. Its wording and layout may change in any release.
//
//go:embed rules.md
var Rules string
