package commands

import (
	"fmt"
	"os"
	"strings"

	"github.com/joho/godotenv"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// loadEnv reads a file of variables as goose does. Those already set win.
func loadEnv(file string) error {
	switch file {
	case "none":
	case "":
		// Nobody asked for this one, and it may be meant for another program.
		if data, err := os.ReadFile(".env"); err == nil && !setVariables(data) {
			fmt.Fprintln(os.Stderr, "… .env is ignored: it is not a list of NAME=value lines")
		}
	default:
		data, err := os.ReadFile(file)
		if err != nil {
			return fmt.Errorf("--env: %w", err)
		} else if !setVariables(data) {
			return fmt.Errorf("--env: %s is not a list of NAME=value lines: look for an unclosed quote", file)
		}
	}
	// A pipeline passes a variable that it has no value for as an empty one,
	// which must not hide a default or the next variable in line.
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		if value == "" && (strings.HasPrefix(name, "SHAPEDROP_") || strings.HasPrefix(name, "GOOSE_")) {
			_ = os.Unsetenv(name)
		}
	}
	return nil
}

// setVariables returns no error, since the parser's quotes the file, secrets and all.
func setVariables(data []byte) (ok bool) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return false
	}
	values, err := godotenv.UnmarshalBytes(data)
	if err != nil {
		return false
	}
	for name, value := range values {
		if _, set := os.LookupEnv(name); !set {
			_ = os.Setenv(name, value)
		}
	}
	return true
}
