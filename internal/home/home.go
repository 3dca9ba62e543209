// Package home says where flow keeps its caches. It knows nothing of what they hold.
package home

import (
	"fmt"
	"os"
	"path/filepath"
)

// Dir returns the absolute path of a folder under $FLOW_CACHE, or under the user's cache folder
// where that is not set. It does not create the folder.
func Dir(sub ...string) (string, error) {
	root := os.Getenv("FLOW_CACHE")
	if root == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("no folder for caches (%w); set FLOW_CACHE", err)
		}
		root = filepath.Join(user, "flow")
	}
	return filepath.Abs(filepath.Join(append([]string{root}, sub...)...))
}
