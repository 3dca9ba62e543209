package cmd

import (
	"errors"
	"fmt"
	"os"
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
		Use: "gc", Short: "Remove caches that have not been used lately, and what interrupted builds left", Args: arguments(),
		Long: "Removes, under $FLOW_CACHE, the caches that have not been used lately and what interrupted builds left.\n" +
			"It spares what an unfinished run needs, caches with `dir`, and anything that flow did not write.",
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
	finished, unfinished, err := cache.Folders()
	if err != nil {
		return err
	}
	result := struct {
		Removed []string `json:"removed"`
		Bytes   int64    `json:"bytes"`
	}{Removed: []string{}}
	var errs []error
	remove := func(dir string, how func(string) error) {
		if !dryRun {
			if err := how(dir); err != nil {
				errs = append(errs, err)
				return
			}
		}
		result.Removed = append(result.Removed, dir)
	}
	for _, dir := range finished {
		c, err := cache.Open(dir)
		if err == nil && c.LastUsed().Before(unusedSince) && needed[c.Key] == "" && cache.Replaceable(dir) == nil {
			result.Bytes += c.Bytes()
			remove(dir, cache.Remove)
		}
	}
	for _, dir := range unfinished {
		if cache.Abandoned(dir) {
			remove(dir, os.RemoveAll)
		}
	}
	if a.json {
		return errors.Join(append(errs, a.printJSON(result))...)
	}
	verb := map[bool]string{false: "Removed", true: "Would remove"}[dryRun]
	for _, dir := range result.Removed {
		a.say("%s %s", verb, dir)
	}
	a.say("%s %d folders; the finished caches among them hold %s.", verb, len(result.Removed), display.Bytes(result.Bytes))
	return errors.Join(errs...)
}
