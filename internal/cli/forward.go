package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/duplex"
)

const maxForwarded = 64

func portForwardCommand() *cobra.Command {
	var side client.Side
	var address string
	cmd := &cobra.Command{
		Use:     "port-forward SESSION [LOCAL:]PORT...",
		Short:   "Reach ports in a session from this computer",
		Long:    "Reach ports on a session's loopback from this computer, until Ctrl-C or the session's end. Whoever can connect to the local port reaches it as you.",
		Example: "  remit port-forward \"$session\" 3000\n  remit port-forward \"$session\" 8080:80 :5432    # the second takes any free port",
		Args:    takes(2, 65),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			if err := stillLive(ctx, c, args[0]); err != nil {
				return err
			}
			for _, pair := range args[1:] {
				listener, port, err := publish(ctx, c, args[0], side, address, pair)
				if err != nil {
					return err
				}
				defer listener.Close()
				fmt.Printf("%s -> %d\n", listener.Addr(), port)
			}
			return untilEnded(ctx, c, args[0])
		}),
	}
	cmd.Flags().Var(oneOf(&side, "exec", "agent"), "side", "side that has the port")
	cmd.Flags().StringVar(&address, "address", "127.0.0.1", "listen on this address")
	return cmd
}

// publish has a port of this computer lead to one of a session's, until the listener is closed. pair is [LOCAL:]PORT.
func publish(
	ctx context.Context, c *client.Client, sessionID string, side client.Side, address, pair string,
) (_ net.Listener, inSession uint16, _ error) {
	local, text, paired := strings.Cut(pair, ":")
	if !paired {
		text = local
	}
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return nil, 0, fmt.Errorf("%q is not like 3000, 8080:3000 or :3000", pair)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(address, cmp.Or(local, "0")))
	if err != nil {
		return nil, 0, err
	}
	go forward(listener, func() (*client.PortConn, error) { return c.DialPort(ctx, sessionID, side, uint16(port)) })
	return listener, uint16(port), nil
}

func stillLive(ctx context.Context, c *client.Client, id string) error {
	session, err := c.Session(ctx, id, 0)
	if err == nil && session.State == client.SessionEnded {
		return fmt.Errorf("session %s %s", id, sessionState(*session))
	}
	return err
}

// untilEnded returns why a session is over, or nil when ctx ends.
func untilEnded(ctx context.Context, c *client.Client, id string) error {
	err := followEvents(ctx, c, client.EventQuery{SessionID: id}, func(e client.Event) error {
		if e.Type == client.EventSessionEnded {
			return fmt.Errorf("session %s ended (%s)", id, e.EndReason)
		}
		return nil
	})
	if errors.Is(err, context.Cause(ctx)) {
		return nil
	}
	return err
}

func forward(listener net.Listener, dial func() (*client.PortConn, error)) {
	for slots := make(chan struct{}, maxForwarded); ; {
		slots <- struct{}{}
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer func() {
				_ = conn.Close()
				<-slots
			}()
			if port, err := dial(); err != nil {
				say("%v", err)
			} else {
				duplex.Splice(conn, port)
			}
		}()
	}
}
