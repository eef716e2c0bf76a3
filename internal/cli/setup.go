package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/plain"
)

func setupCommand() *cobra.Command {
	return parent("setup", "Follow or repeat the setup that prepares a profile's environment",
		setupShowCommand(), setupLogsCommand(), setupRunCommand())
}

// aboutSetup returns a command that acts on the setup of the profile that it is given.
func aboutSetup(name, short string, act func(ctx context.Context, c *client.Client, scope, profile string) error) *cobra.Command {
	var in string
	cmd := &cobra.Command{
		Use: name + " PROFILE", Short: short, Args: takes(1, 1),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error { return act(ctx, c, in, args[0]) }),
	}
	cmd.Flags().StringVar(&in, "scope", "", "where the profile's name is looked up (default your own scope)")
	return cmd
}

func setupShowCommand() *cobra.Command {
	var asJSON bool
	show := func(ctx context.Context, c *client.Client, scope, profile string) error {
		setup, err := c.Setup(ctx, scope, profile)
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(setup)
		}
		t := newTable()
		t.field("Profile", setup.Profile)
		t.field("Scope", setup.Scope)
		t.field("State", joinSet(string(setup.State), setup.Progress))
		t.field("Latest run", setup.SessionID)
		if setup.PreparedAt != nil {
			t.field("Environment", joinSet(timeText(setup.PreparedAt), roughSize(setup.Bytes)))
		}
		showProblem(t, setup.Error)
		return t.flush()
	}
	return jsonFlag(aboutSetup("show", "Show how a profile's setup stands", show), &asJSON)
}

func setupLogsCommand() *cobra.Command {
	return aboutSetup("logs", "Print the output of the latest run, and follow it to its end", followSetup)
}

func setupRunCommand() *cobra.Command {
	var detach bool
	run := func(ctx context.Context, c *client.Client, scope, profile string) error {
		if _, err := c.RunSetup(ctx, scope, profile); err != nil || detach {
			return err
		}
		return followSetup(ctx, c, scope, profile)
	}
	cmd := aboutSetup("run", "Run a profile's setup again, and follow it; the earlier environment serves meanwhile", run)
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "return at once")
	return cmd
}

// followSetup prints each command of a profile's latest run with its output, and returns the run's failure.
func followSetup(ctx context.Context, c *client.Client, scope, profile string) error {
	const lookEvery, beginWithin = 200 * time.Millisecond, 30 * time.Second
	began := time.Now()
	printed := map[string]bool{}
	for ; ; time.Sleep(lookEvery) {
		setup, err := c.Setup(ctx, scope, profile)
		if err == nil && setup.State != client.SetupDue && setup.SessionID != "" {
			err = printNewExecs(ctx, c, setup.SessionID, printed)
		}
		switch {
		case err != nil:
			return err
		case setup.State == client.SetupDue && time.Since(began) > beginWithin:
			return fmt.Errorf("the setup has not begun; `remit setup run %s` begins it, or says why it cannot", profile)
		case setup.Error != nil:
			return setup.Error
		case setup.State == client.SetupReady:
			say("the environment of profile %s is ready, with %s", setup.Profile, roughSize(setup.Bytes))
			return nil
		}
	}
}

func printNewExecs(ctx context.Context, c *client.Client, sessionID string, printed map[string]bool) error {
	var execs []client.Exec
	for cursor, more := "", true; more; more = cursor != "" {
		page, err := c.Execs(ctx, sessionID, cursor)
		if err != nil {
			return err
		}
		execs = append(execs, page.Execs...)
		cursor = page.Next
	}
	for _, e := range slices.Backward(execs) {
		if printed[e.ID] {
			continue
		}
		printed[e.ID] = true
		fmt.Println("$", plain.Line(e.Command))
		_, err := c.Attach(ctx, e.ID, client.Offsets{}, client.Streams{Stdout: os.Stdout, Stderr: os.Stderr})
		if err != nil && !errors.Is(err, client.ErrTruncated) {
			return err
		}
	}
	return nil
}
