// Package project looks at a project and its database, and drafts its shapedrop.yaml.
//
//	folders.go   finding the migrations and their tool
//	deploy.go    each tool's usual folder, and its command
//	database.go  finding the readers and goose's version table
//	schemas.go   recognising other programs' tables
//	file.go      the text of the file
package project

// Project is what the first config file is written from.
type Project struct {
	// Folder holds the migrations, and Others might have.
	Folder Folder
	Others []Folder
	// Table is the history table as the user named it, or empty.
	Table string
	// Database is nil if none was read.
	Database *Database
}

// VersionTables returns what the tool's history table could be, where it is not the usual one.
func (p Project) VersionTables() []string {
	switch {
	case p.Table != "":
		return []string{p.Table}
	case p.Folder.Tool == goose && p.Database != nil:
		return p.Database.VersionTables
	}
	return nil
}
