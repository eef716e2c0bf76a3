package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/duration"
)

// openSession opens a session, waits for it, and says what it is waiting for and what it lacks. It
// returns the session even if the wait fails.
func openSession(ctx context.Context, c *client.Client, req client.SessionRequest) (*client.Session, error) {
	// The first answer comes at once and is not interrupted, so that the caller can always end it.
	req.Wait = new(client.Duration(0))
	asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if req.From != "" { // it comes only once the files have been copied
		asking = ctx
	}
	session, err := c.OpenSession(asking, req)
	if err != nil {
		return nil, err
	}
	return awaitSession(ctx, c, session)
}

// awaitSession is openSession for a session that may be starting.
func awaitSession(ctx context.Context, c *client.Client, session *client.Session) (_ *client.Session, err error) {
	for said := ""; err == nil && session.State == client.SessionStarting; {
		if session.Progress != said && session.Progress != "" {
			said = session.Progress
			say("%s", said)
		}
		var next *client.Session
		next, err = c.Session(ctx, session.ID, 500*time.Millisecond)
		if err == nil {
			session = next
		}
	}
	switch {
	case err != nil:
		return session, err
	case session.Error != nil:
		return session, session.Error
	case session.State == client.SessionEnded:
		return session, fmt.Errorf("session %s ended while it was starting (%s)", session.ID, session.EndReason)
	}
	for _, warning := range session.Warnings {
		say("warning: %s", warning.Message)
	}
	return session, nil
}

func sessionCommand() *cobra.Command {
	return parent("session", "Open, list, pause, fork and end sessions",
		sessionOpenCommand(), sessionForkCommand(), sessionListCommand(), capabilitiesCommand(),
		eachSessionCommand("pause", "Stop sessions' processes where they are, and keep their files", (*client.Client).PauseSession),
		eachSessionCommand("resume", "Have paused sessions run again", resumeSession),
		eachSessionCommand("end", "End sessions, and delete their files", (*client.Client).EndSession),
		eachSessionCommand("restart", "End sessions, so that their next turn starts afresh",
			(*client.Client).RestartSession))
}

// openFlags are those of the commands that open a session.
type openFlags struct {
	placementFlags
	conversation, profile string
	timeout               time.Duration
	persistent, asJSON    bool
	set                   *pflag.FlagSet
}

func (f *openFlags) addTo(cmd *cobra.Command) *cobra.Command {
	f.set = cmd.Flags()
	f.register(f.set)
	f.set.StringVar(&f.profile, "profile", "", "use this profile, and not the one in force")
	f.set.Var((*duration.Flag)(&f.timeout), "timeout", "end it after this long, busy or idle")
	f.set.StringVar(&f.conversation, "conversation", "", "use this conversation's live session, if it has one")
	f.set.BoolVar(&f.persistent, "persistent", false, "pause, and do not end, when idle or when the sandbox dies")
	return jsonFlag(cmd, &f.asJSON)
}

// open opens a session, and prints it.
func (f *openFlags) open(ctx context.Context, c *client.Client) error {
	req, err := f.request(ctx, c)
	if err != nil {
		return err
	}
	req.Conversation = f.conversation
	req.Profile = f.profile
	req.Timeout = client.Duration(f.timeout)
	if f.set.Changed("persistent") {
		req.Persistent = &f.persistent
	}
	session, err := openSession(ctx, c, req)
	if err != nil {
		return err
	}
	if f.asJSON {
		return printJSON(session)
	}
	fmt.Println(session.ID)
	return nil
}

func sessionOpenCommand() *cobra.Command {
	var f openFlags
	return f.addTo(&cobra.Command{
		Use: "open", Short: "Open a session, and print its id", Args: takes(0, 0),
		Example: "  session=$(remit session open --scope acme/eng --persistent)\n  remit exec \"$session\" -- git --version",
		RunE:    remote(func(ctx context.Context, c *client.Client, _ []string) error { return f.open(ctx, c) }),
	})
}

func sessionForkCommand() *cobra.Command {
	var f openFlags
	cmd := f.addTo(&cobra.Command{
		Use: "fork SESSION", Short: "Open a session with a copy of another's files, and print its id", Args: takes(1, 1),
		Long: "Open a session with a copy of another's files, and print its id. The other may be running, paused, or ended " +
			"with its files kept. The new one is in the same scope, and is persistent if the other is.",
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			source, err := c.Session(ctx, args[0], 0)
			if err != nil {
				return err
			}
			f.from = source.ID
			if source.Persistent && !f.set.Changed("persistent") {
				if err := f.set.Set("persistent", "true"); err != nil {
					return err
				}
			}
			return f.open(ctx, c)
		}),
	})
	cmd.Flags().Lookup("from").Hidden = true
	return cmd
}

func resumeSession(c *client.Client, ctx context.Context, id string) (*client.Session, error) { //nolint:revive // It has the form of a method of the client.
	session, err := c.ResumeSession(ctx, id)
	if err != nil {
		return nil, err
	}
	return awaitSession(ctx, c, session)
}

func sessionListCommand() *cobra.Command {
	var query client.SessionQuery
	var asJSON bool
	cmd := &cobra.Command{
		Use: "list", Short: "List sessions, newest first", Args: takes(0, 0),
		RunE: remote(func(ctx context.Context, c *client.Client, _ []string) error {
			sessions := []client.Session{}
			for more := true; more; more = query.Cursor != "" {
				page, err := c.Sessions(ctx, query)
				if err != nil {
					return err
				}
				sessions = append(sessions, page.Sessions...)
				query.Cursor = page.Next
			}
			if asJSON {
				return printJSON(sessions)
			}
			t := newTable("ID", "SCOPE", "CONVERSATION", "PROFILE", "MODE", "STATE", "EXPIRES", "FILES KEPT UNTIL")
			for _, s := range sessions {
				t.row(s.ID, s.Scope, s.Conversation, s.Profile, string(s.RunMode), sessionState(s), timeText(s.ExpiresAt),
					timeText(s.FilesKeptUntil))
			}
			return t.flush()
		}),
	}
	cmd.Flags().StringVar(&query.Scope, "scope", "", "only this scope and those beneath it")
	cmd.Flags().StringVar(&query.Conversation, "conversation", "", "only the conversations with this name")
	cmd.Flags().BoolVarP(&query.All, "all", "a", false, "ended sessions too")
	return jsonFlag(cmd, &asJSON)
}

func sessionState(s client.Session) string {
	if reason := cmp.Or(s.EndReason, s.PauseReason); reason != "" {
		return fmt.Sprintf("%s (%s)", s.State, reason)
	}
	return string(s.State)
}

// eachSessionCommand returns a command that changes the state of the sessions that it is given.
func eachSessionCommand(
	name, short string, change func(*client.Client, context.Context, string) (*client.Session, error),
) *cobra.Command {
	return &cobra.Command{
		Use: name + " SESSION...", Short: short, Args: takes(1, 1000),
		RunE: remote(func(ctx context.Context, c *client.Client, ids []string) error {
			for _, id := range ids {
				session, err := change(c, ctx, id)
				if err != nil {
					return err
				}
				state := sessionState(*session)
				if session.ProcessesKeptUntil != nil {
					state += "; its processes go on if it is resumed by " + timeText(session.ProcessesKeptUntil)
				}
				say("session %s %s", session.ID, state)
			}
			return nil
		}),
	}
}
