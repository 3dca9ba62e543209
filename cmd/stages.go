package cmd

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flow/flow/internal/display"
	"github.com/flow/flow/internal/suggest"
	"github.com/flow/flow/pipeline"
)

func (a *app) stagesCommand() *cobra.Command {
	return a.jsonFlag(&cobra.Command{
		Use: "stages [KIND]", Short: "List the kinds of stage, or the keys of one", Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return a.describeKinds(args) },
	})
}

type kindReport struct {
	Name string         `json:"name"`
	Help string         `json:"help"`
	Keys []pipeline.Key `json:"keys"`
}

func (a *app) kindReports() (kinds []kindReport) {
	for _, k := range a.kinds {
		kinds = slices.DeleteFunc(kinds, func(old kindReport) bool { return old.Name == k.Name() })
		kinds = append(kinds, kindReport{k.Name(), k.Help(), k.Keys()})
	}
	return kinds
}

func (a *app) describeKinds(args []string) error {
	kinds := a.kindReports()
	var names []string
	var rows [][]string
	for _, k := range kinds {
		names, rows = append(names, k.Name), append(rows, []string{k.Name, k.Help})
	}
	if len(args) == 1 {
		i := slices.Index(names, args[0])
		if i < 0 {
			return usageError("unknown kind of stage %q; %s", args[0], suggest.Fix(args[0], names))
		}
		kinds, rows = kinds[i:i+1], rows[i:i+1]
		for _, key := range kinds[0].Keys {
			rows = append(rows, []string{"  " + key.Name, takes(key) + ". " + key.Help})
		}
	}
	if a.json {
		return a.printJSON(kinds)
	}
	display.Table(a.stdout, rows)
	return nil
}

// takes words a key's type and default.
func takes(key pipeline.Key) string {
	text := key.Type
	if key.Choices != nil {
		text = strings.Join(key.Choices, ", ")
	}
	if key.Required {
		return text + "; required"
	} else if key.Default != "" {
		return text + "; default " + strings.Trim(key.Default, `"`)
	}
	return text
}
