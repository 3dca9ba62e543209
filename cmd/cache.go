package cmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/flow/flow/internal/cache"
	"github.com/flow/flow/internal/display"
	"github.com/flow/flow/pipeline"
)

func (a *app) cacheCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "cache",
		Short: "List, explain, verify and remove caches",
		Long:  "A CACHE is a name from `flow cache ls`, or the folder of a cache with `dir`.",
		Args:  cobra.NoArgs,
		RunE:  func(c *cobra.Command, _ []string) error { return c.Help() },
	}
	var f graphFlags
	c.AddCommand(
		a.jsonFlag(&cobra.Command{
			Use: "ls [CACHE]...", Short: "List the caches under $FLOW_CACHE, or the given ones",
			RunE: func(_ *cobra.Command, args []string) error { return a.listCaches(args, false) },
		}),
		a.jsonFlag(&cobra.Command{
			Use: "verify [CACHE]...", Short: "Read every shard and check it against its checksum",
			RunE: func(_ *cobra.Command, args []string) error { return a.listCaches(args, true) },
		}),
		a.graphCommand(&f, &cobra.Command{Use: "why GRAPH", Short: "Say for each of a graph's caches what changed since it was built"},
			func(ctx context.Context, _ []string) error { return a.whyCaches(ctx, &f) }),
		a.removeCommand(), a.collectCommand(),
	)
	return c
}

// cacheDirs finds the named caches, or all under $FLOW_CACHE.
func cacheDirs(names []string) ([]string, error) {
	if len(names) == 0 {
		return cache.Folders()
	}
	var dirs []string
	for _, name := range names {
		dir := name
		if _, err := os.Stat(dir); err != nil && name == filepath.Base(name) {
			dir = cache.InRoot(name)
		}
		if _, err := cache.Open(dir); errors.Is(err, cache.ErrNoCache) {
			return nil, usageError("%s is no cache of flow's; give a name from `flow cache ls`, or a cache's folder", name)
		}
		dirs = append(dirs, dir)
	}
	return dirs, nil
}

type cacheRow struct {
	Name     string    `json:"name"`
	Dir      string    `json:"dir"`
	Key      string    `json:"key"`
	Stage    string    `json:"stage"`
	Items    string    `json:"items"`
	Count    int       `json:"count"`
	Bytes    int64     `json:"bytes"`
	LastUsed time.Time `json:"last_used"`
	Source   string    `json:"source"`
	Error    string    `json:"error,omitempty"`
}

func describeCache(dir string, verify bool) cacheRow {
	row := cacheRow{Name: filepath.Base(dir), Dir: dir}
	c, err := cache.Open(dir)
	if err == nil {
		row.Key, row.Stage, row.Items, row.Count, row.Bytes, row.LastUsed = c.Key, c.Stage, c.Items, c.Counts().Rows, c.Bytes(), c.LastUsed()
		if c.Items == "files" {
			row.Count = c.Counts().Pieces
		}
		if parts := c.Lineage.Parts; len(parts) > 1 {
			row.Source = fmt.Sprintf("%s and %d more", parts[0].Name, len(parts)-1)
		} else if len(parts) == 1 {
			row.Source = parts[0].Name
		}
		if err = c.Present(); verify {
			err = c.Verify()
		}
	}
	if err != nil {
		row.Error = err.Error()
	}
	return row
}

func (a *app) listCaches(names []string, verify bool) error {
	dirs, err := cacheDirs(names)
	if err != nil {
		return err
	}
	rows := []cacheRow{}
	table := [][]string{{"NAME", "STAGE", "HOLDS", "SIZE", "USED", "FROM"}}
	var faults []error
	for _, dir := range dirs {
		r := describeCache(dir, verify)
		rows = append(rows, r)
		if r.Error != "" {
			faults = append(faults, errors.New(r.Error))
			table = append(table, []string{r.Name, r.Stage, "cannot be used", "", "", ""})
		} else {
			table = append(table, []string{r.Name, r.Stage, humanize.Comma(int64(r.Count)) + " " + r.Items, display.Bytes(r.Bytes), humanize.Time(r.LastUsed), display.Plain(r.Source)})
		}
	}
	switch {
	case a.json:
		err = a.printJSON(rows)
	case len(rows) == 0:
		a.say("There are no caches in %s.", cache.InRoot("."))
	case verify:
		a.say("%d of %d caches are sound.", len(rows)-len(faults), len(rows))
	default:
		display.Table(a.stdout, table)
	}
	if verify {
		return errors.Join(append(faults, err)...)
	}
	return err
}

func (a *app) whyCaches(ctx context.Context, f *graphFlags) error {
	graph, err := a.load(f)
	if err != nil {
		return err
	}
	if len(graph.Stages("cache")) == 0 {
		return usageError("%s has no cache stage", f.path)
	}
	run, err := a.plan(ctx, graph, pipeline.Options{Until: "cache"})
	if err != nil {
		return err
	}
	type answer struct {
		Stage  string   `json:"stage"`
		Cached bool     `json:"cached"`
		Why    []string `json:"why,omitempty"`
	}
	var answers []answer
	for _, s := range newReport(run).Stages {
		if s.Kind != "cache" {
			continue
		}
		why, _ := s.Facts["why"].([]string)
		answers = append(answers, answer{s.Name, s.Facts["cached"] == true, why})
		if a.json {
			continue
		} else if s.Facts["cached"] == true {
			a.say("%s: nothing changed; %s is used", s.Name, s.Facts["dir"])
		} else {
			a.say("%s: would be built, because\n  %s", s.Name, display.Plain(strings.Join(why, "\n  ")))
		}
	}
	if a.json {
		return a.printJSON(answers)
	}
	return nil
}
