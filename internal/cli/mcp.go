package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/spf13/cobra"
	"golang.org/x/net/netutil"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/cli/mcp"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
)

type mcpFlags struct {
	runFlags
	profile, conversation, session, listen string
	persistent                             bool
	// last holds the session that each scope and conversation had at its last call.
	last *lru.Cache[[2]string, string]
}

func mcpCommand() *cobra.Command {
	var f mcpFlags
	f.last, _ = lru.New[[2]string, string](16_384)
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Offer a session to a model, as MCP tools",
		Long: `Offer a session to a model, as MCP tools: run, wait, read, write, edit, list, link and capabilities.

It speaks on stdin and stdout, opens a session at the first call, and ends that when
the client leaves. Its flags choose where, as for run. With --listen it serves streamable HTTP
at /mcp for the broker at REMIT_URL, and each client brings its own token.`,
		Example: "  remit mcp -v \"$PWD:/workspace\"\n  remit mcp --scope acme/eng --listen 127.0.0.1:7410",
		Args:    takes(0, 0),
		RunE:    f.serve,
	}
	set := cmd.Flags()
	f.register(set)
	f.registerLocal(set)
	set.StringVar(&f.profile, "profile", "", "use this profile, and not the one in force")
	set.StringVar(&f.conversation, "conversation", "", "use this conversation's session, and leave it open")
	set.StringVar(&f.session, "session", "", "use the session with this `ID`, and leave it open")
	set.BoolVar(&f.persistent, "persistent", false, "have a conversation's session pause, and not end, when it is idle")
	set.StringVar(&f.listen, "listen", "", "serve HTTP on `ADDR`")
	for _, name := range []string{"conversation", "scope", "profile", "mode", "egress", "allow-host", "image", "from", "persistent"} {
		cmd.MarkFlagsMutuallyExclusive("session", name)
	}
	return cmd
}

func (f *mcpFlags) serve(cmd *cobra.Command, _ []string) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	if !isRemote() && f.listen+f.session == "" {
		b, err := openLocal(ctx, f.runtime, f.rules)
		if err != nil {
			return err
		}
		in, err := f.configure(ctx, b.Client())
		if err == nil {
			err = f.serveStdio(ctx, b.Client(), client.SessionRequest{Scope: in})
		}
		return cmp.Or(err, b.Close())
	}
	if err := refuseLocal(cmd.Flags()); err != nil {
		return err
	}
	if f.listen != "" {
		return f.serveHTTP(ctx)
	}
	c, err := connect()
	if err != nil {
		return err
	}
	req, err := f.request(ctx, c)
	if err != nil {
		return err
	}
	return f.serveStdio(ctx, c, req)
}

// place finds the conversation's session, which it opens again if that has ended.
func (f *mcpFlags) place(
	ctx context.Context, c *client.Client, req client.SessionRequest, conversation string,
) (mcp.Place, error) {
	if f.session != "" {
		return mcp.Place{Client: c, SessionID: f.session}, nil
	}
	req.Profile = f.profile
	req.Conversation = conversation
	if f.persistent {
		req.Persistent = &f.persistent
	}
	session, err := c.OpenSession(ctx, req)
	if err != nil {
		return mcp.Place{}, err
	}
	key := [2]string{session.Scope, conversation}
	before, known := f.last.Get(key)
	f.last.Add(key, session.ID)
	return mcp.Place{Client: c, SessionID: session.ID, Renewed: known && before != session.ID}, nil
}

func (f *mcpFlags) serveStdio(ctx context.Context, c *client.Client, req client.SessionRequest) error {
	var mu sync.Mutex
	conversation := cmp.Or(f.conversation, "mcp:"+rand.Text())
	last := ""
	err := mcp.ServeStdio(ctx, func(ctx context.Context, _ http.Header) (mcp.Place, error) {
		mu.Lock()
		defer mu.Unlock()
		// So that a session that opens is known, and ended.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		at, err := f.place(ctx, c, req, conversation)
		last = cmp.Or(at.SessionID, last)
		return at, err
	})
	mu.Lock()
	defer mu.Unlock()
	if f.conversation+f.session == "" && last != "" {
		endSession(ctx, c, last)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (f *mcpFlags) serveHTTP(ctx context.Context) error {
	as, err := connector()
	if err != nil {
		return err
	}
	tokenOf := func(header http.Header) string { return guard.Bearer(header.Get("Authorization")) }
	tools := mcp.Handler(func(ctx context.Context, header http.Header) (mcp.Place, error) {
		c := as(tokenOf(header))
		req, err := f.request(ctx, c)
		if err != nil {
			return mcp.Place{}, err
		}
		return f.place(ctx, c, req,
			cmp.Or(f.conversation, header.Get("Remit-Conversation"),
				fmt.Sprintf("mcp:%.8x", sha256.Sum256([]byte("conversation "+tokenOf(header))))))
	})
	mux := http.NewServeMux()
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		if _, err := as(tokenOf(r.Header)).Status(r.Context()); err != nil {
			problem := fault.From(err)
			fault.SetRetryAfter(w.Header(), problem)
			if problem.Code == client.CodeUnauthenticated {
				w.Header().Set("WWW-Authenticate", "Bearer")
			}
			http.Error(w, err.Error(), problem.Status)
			return
		}
		tools.ServeHTTP(w, r)
	})
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.listen)
	if err != nil {
		return err
	}
	if address, ok := listener.Addr().(*net.TCPAddr); ok && !address.IP.IsLoopback() {
		say("warning: this is open to the network without TLS, so tokens travel in the clear unless a proxy encrypts them")
	}
	say("serving MCP at http://%s/mcp, for the broker at %s", listener.Addr(), os.Getenv(envURL))
	server := &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 20 * time.Second,
		ReadTimeout:       time.Hour,
		WriteTimeout:      time.Hour,
		IdleTimeout:       2 * time.Minute,
	}
	stopWatching := context.AfterFunc(ctx, func() { _ = server.Close() })
	defer stopWatching()
	if err := server.Serve(netutil.LimitListener(listener, 1024)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
