package rundir

import (
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
)

// Versions says which code made a run.
type Versions struct {
	Flow string `json:"flow"`
	Go   string `json:"go"`
	// Revision is the commit that the binary was built from, if the build recorded it.
	Revision string `json:"revision,omitempty"`
	// WorkingRevision is the commit of the git checkout that the run was started in, if any.
	WorkingRevision string `json:"working_revision,omitempty"`
}

// BuildVersions describes the running binary.
func BuildVersions() Versions {
	v := Versions{Flow: "(unknown)", Go: runtime.Version()}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			if strings.HasSuffix(module.Path, "flow/flow") {
				v.Flow = module.Version
			}
		}
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				v.Revision = s.Value
			} else if s.Key == "vcs.modified" && s.Value == "true" {
				v.Revision += "-dirty"
			}
		}
	}
	return v
}

// currentVersions describes the running binary and the working folder.
func currentVersions() Versions {
	v := BuildVersions()
	if out, err := exec.Command("git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*").Output(); err == nil {
		v.WorkingRevision = strings.TrimSpace(string(out))
	}
	return v
}
