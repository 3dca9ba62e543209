package source

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/flow/flow/internal/suggest"
)

type localFile struct {
	abs string
	// want is the sha256 that the user gave, if any.
	want string
	hashed
}

func localPath(location string) string {
	if m := schemePrefix.FindString(location); m != "" {
		location = location[len(m):]
	}
	if home, err := os.UserHomeDir(); err == nil && (location == "~" || strings.HasPrefix(location, "~/")) {
		return home + location[1:]
	}
	return location
}

func listLocal(ctx context.Context, location, sum string) ([]*File, error) {
	names, err := localNames(ctx, localPath(location))
	if err != nil {
		return nil, err
	}
	cwd, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	files := make([]*File, len(names))
	for i, name := range names {
		abs := name
		if !filepath.IsAbs(name) {
			abs = cwd + "/" + name
		}
		// Cleaning would undo a step back through a link, which the system takes elsewhere.
		if !strings.Contains(abs, "/../") {
			abs = filepath.Clean(abs)
		}
		files[i] = &File{Name: name, local: &localFile{abs: abs, want: sum}}
	}
	return files, nil
}

func localNames(ctx context.Context, location string) ([]string, error) {
	info, err := os.Stat(location)
	switch {
	case err == nil && info.Mode().IsRegular():
		return []string{location}, nil
	case err == nil && !info.IsDir():
		return nil, notRegular(location)
	case err == nil:
		if shards, err := savedShards(location); shards != nil || err != nil {
			return shards, err
		}
		names, err := walk(ctx, location, "")
		if err == nil && len(names) == 0 {
			err = fmt.Errorf("the folder %s has no files (hidden ones do not count)", location)
		}
		return names, err
	case !isGlob(location) && absent(err):
		return nil, fmt.Errorf("%s does not exist%s", location, nearby(location))
	case !isGlob(location):
		return nil, err
	}
	folder, p, err := splitPattern(location)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(cmp.Or(folder, ".")); absent(err) {
		return nil, fmt.Errorf("no file matches %s: the folder %s does not exist%s", location, folder, nearby(folder))
	}
	names, err := walk(ctx, folder, p)
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("no file matches %s; %s", location, holds(cmp.Or(folder, ".")))
	}
	return names, err
}

func absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

func notRegular(name string) error {
	return fmt.Errorf("%s is a pipe, socket or device, and a source is read twice; save it as a file", name)
}

func folderNames(folder string) []string {
	entries, _ := os.ReadDir(folder)
	var names []string
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), ".") {
			names = append(names, e.Name())
		}
	}
	return names
}

func holds(folder string) string {
	names := folderNames(folder)
	if abs, err := filepath.Abs(folder); err == nil {
		folder = abs
	}
	if len(names) == 0 {
		return folder + " is empty"
	}
	if len(names) > 5 {
		return fmt.Sprintf("%s holds %s and %d more", folder, suggest.List(names[:5]), len(names)-5)
	}
	return folder + " holds " + suggest.List(names)
}

// nearby offers a name close to that of the first missing step of name.
func nearby(name string) string {
	name = filepath.Clean(name)
	for parent := filepath.Dir(name); parent != name; name, parent = parent, filepath.Dir(parent) {
		if _, err := os.Stat(parent); err == nil {
			break
		}
	}
	if target, err := os.Readlink(name); err == nil {
		return fmt.Sprintf("; %s is a broken link to %s", name, target)
	}
	if fix := suggest.Fix(filepath.Base(name), folderNames(filepath.Dir(name))); strings.HasPrefix(fix, "did you mean") {
		return "; " + fix
	}
	return ""
}

// walk returns the files below root that p matches, sorted. It follows links, but not in a circle.
func walk(ctx context.Context, root string, p pattern) ([]string, error) {
	if root != "" {
		root = strings.TrimRight(root, "/") + "/"
	}
	var names []string
	var visit func(folder string, above []fs.FileInfo) error
	visit = func(folder string, above []fs.FileInfo) error {
		dir := cmp.Or(root+folder, ".")
		self, err := os.Stat(dir)
		if err != nil || slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, self) }) {
			return err
		}
		entries, err := os.ReadDir(dir)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		for _, e := range entries {
			name, mode := path.Join(folder, e.Name()), e.Type()
			if mode&fs.ModeSymlink != 0 {
				if target, err := os.Stat(root + name); err == nil {
					mode = target.Mode().Type()
				}
			}
			switch {
			case mode.IsDir() && p.enters(name):
				err = visit(name, append(above, self))
			case mode.IsDir() || !p.matches(name):
			case mode.IsRegular():
				names = append(names, root+name)
			case mode&fs.ModeSymlink != 0:
				err = fmt.Errorf("%s is a broken link", root+name)
			default:
				err = notRegular(root + name)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	err := visit("", nil)
	slices.Sort(names)
	return names, err
}

// savedShards returns the Arrow shards of a folder that datasets' save_to_disk wrote, in its own
// order, or nil for any other folder.
func savedShards(folder string) ([]string, error) {
	var dict struct{ Splits []string }
	if text, err := os.ReadFile(filepath.Join(folder, "dataset_dict.json")); err == nil && json.Unmarshal(text, &dict) == nil && len(dict.Splits) > 0 {
		return nil, fmt.Errorf("%s holds the splits %s; name one, as in %s", folder, suggest.List(dict.Splits), filepath.Join(folder, dict.Splits[0]))
	}
	statePath := filepath.Join(folder, "state.json")
	text, err := os.ReadFile(statePath)
	if err != nil {
		return nil, nil
	}
	var state struct {
		Files []struct{ Filename string } `json:"_data_files"`
	}
	if err := json.Unmarshal(text, &state); err != nil || state.Files == nil {
		if slices.Contains(folderNames(folder), "dataset_info.json") {
			return nil, fmt.Errorf("%s is damaged: it lists no _data_files; name the shards with a glob", statePath)
		}
		return nil, nil
	}
	if len(state.Files) == 0 {
		return nil, fmt.Errorf("%s lists no shards", statePath)
	}
	var names []string
	for _, f := range state.Files {
		name := filepath.Join(folder, f.Filename)
		if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || !filepath.IsLocal(f.Filename) {
			return nil, fmt.Errorf("%s lists %q, which is not a file of that folder", statePath, f.Filename)
		}
		names = append(names, name)
	}
	return names, nil
}
