package cmd

import (
	"github.com/spf13/cobra"

	"github.com/flow/flow/internal/libtorch"
	"github.com/flow/flow/internal/torch"
)

func (a *app) setupCommand() *cobra.Command {
	opts := libtorch.Options{Notice: func(text string) { a.warn("setup: %s", text) }}
	c := a.jsonFlag(&cobra.Command{
		Use: "setup", Short: "Find or install libtorch, and compile flow's bridge to it", Args: arguments(),
		Long: "Finds or installs libtorch, and compiles flow's bridge to it. The first training run does this by itself.",
		RunE: func(c *cobra.Command, _ []string) error {
			install, err := libtorch.Setup(c.Context(), opts)
			if err != nil {
				return err
			}
			if _, err := torch.Load(c.Context(), torch.Options{CUDA: opts.CUDA, Notice: opts.Notice}); err != nil {
				return err
			}
			if a.json {
				return a.printJSON(install)
			}
			build := map[bool]string{false: "CPU", true: "CUDA"}[install.CUDA]
			a.say("libtorch %s (%s, %s) is ready in %s.", install.Version, build, install.Origin, install.Lib)
			return nil
		},
	})
	c.Flags().BoolVar(&opts.CUDA, "cuda", false, "take a CUDA build even if this machine has no GPU, as on a login node")
	c.Flags().BoolVar(&opts.Own, "own", false, "install the pinned version, even if a PyTorch is installed")
	return c
}
