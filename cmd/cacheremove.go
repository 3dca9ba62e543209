package cmd

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/flow/flow/internal/cache"
	"github.com/flow/flow/internal/display"
	"github.com/flow/flow/internal/rundir"
)

func (a *app) removeCommand() *cobra.Command {
	var force bool
	c := &cobra.Command{
		Use: "rm CACHE...", Short: "Remove caches", Args: cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return a.removeCaches(args, force) },
	}
	c.Flags().BoolVar(&force, "force", false, "remove a cache even if an unfinished run needs it")
	return c
}

func (a *app) removeCaches(names []string, force bool) error {
	dirs, err := cacheDirs(names)
	if err != nil {
		return err
	}
	needed, err := rundir.NeededCaches()
	if err != nil && !force {
		return fmt.Errorf("%w; --force removes the cache all the same", err)
	}
	for _, dir := range dirs {
		// A damaged cache is of no use to the run that pinned it.
		if c, err := cache.Open(dir); err == nil && needed[c.Key] != "" && !force && c.Verify() == nil {
			return fmt.Errorf("the unfinished run in %s needs %s; --force removes it all the same", needed[c.Key], dir)
		}
		if err := cache.Remove(dir); err != nil {
			return err
		}
		a.say("Removed %s.", dir)
	}
	return nil
}

func (a *app) collectCommand() *cobra.Command {
	var days float64
	var dryRun bool
	c := a.jsonFlag(&cobra.Command{
		Use: "gc", Short: "Remove what has not been used lately", Args: arguments(),
		Long: "Removes, under $FLOW_CACHE, the caches, interrupted builds, downloads and file hashes not used lately.\n" +
			"It spares what an unfinished run needs, caches with `dir`, libtorch, and anything that flow did not write.",
		RunE: func(*cobra.Command, []string) error {
			if !(days >= 0 && days <= 36500) {
				return usageError("--days: want 0 to 36500, got %v", days)
			}
			return a.collect(time.Now().Add(-time.Duration(days*24*float64(time.Hour))), dryRun)
		},
	})
	c.Flags().Float64Var(&days, "days", 30, "remove what has not been used for this many days")
	c.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be removed")
	return c
}

func (a *app) collect(unusedSince time.Time, dryRun bool) error {
	needed, err := rundir.NeededCaches()
	if err != nil {
		return err
	}
	c := cache.Collection{UnusedSince: unusedSince, DryRun: dryRun, Needed: slices.Sorted(maps.Keys(needed))}
	for _, key := range c.Needed {
		if !c.KeepDownloads && !isBuilt(key, needed[key]) {
			c.KeepDownloads = true
			a.warn("Downloads stay, because the unfinished run in %s has caches still to build.", needed[key])
		}
	}
	result, err := cache.Collect(c)
	if a.json {
		return errors.Join(err, a.printJSON(result))
	}
	verb, frees := "Removed", "That freed"
	if dryRun {
		verb, frees = "Would remove", "That would free"
	}
	for _, path := range result.Removed {
		a.say("%s %s", verb, path)
	}
	if len(result.Removed) == 0 {
		a.say("There is nothing to remove.")
	} else {
		a.say("%s %s.", frees, display.Bytes(result.Bytes))
	}
	return err
}

// isBuilt reports whether the cache that a run pinned under a key is there.
func isBuilt(key, runDir string) bool {
	folder, err := rundir.Read(runDir)
	if err != nil {
		return false
	}
	for _, raw := range folder.Pins {
		var pin cache.Pin
		if json.Unmarshal(raw, &pin) == nil && pin.Key == key {
			if c, err := cache.Open(pin.Dir); err == nil && c.Key == key {
				return true
			}
		}
	}
	return false
}
