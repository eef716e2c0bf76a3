package linkdoor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/service/links"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

const (
	answerWithin   = 5 * time.Minute
	maxHeaderBytes = 256 << 10
)

// servePort passes one request to the link's port, over a connection of its own. A WebSocket keeps that.
func (d Door) servePort(w http.ResponseWriter, r *http.Request, link *links.Link, visit *links.Visit) error {
	body := httplimit.NewBody(w, r, httplimit.SenderStall)
	r.Body = io.NopCloser(body)
	var failure error
	err := visit.Dial(r.Context(), func(ctx context.Context, port io.ReadWriteCloser) {
		conn := duplex.Conn(port)
		defer conn.Close()
		proxy := httputil.ReverseProxy{
			Transport: &http.Transport{
				DialContext:            func(context.Context, string, string) (net.Conn, error) { return conn, nil },
				DisableKeepAlives:      true,
				DisableCompression:     true,
				ResponseHeaderTimeout:  answerWithin,
				MaxResponseHeaderBytes: maxHeaderBytes,
			},
			FlushInterval: -1,
			ErrorLog:      slog.NewLogLogger(d.Logger.Handler(), slog.LevelDebug),
			Rewrite:       func(p *httputil.ProxyRequest) { asLocalRequest(p, link) },
			ModifyResponse: func(answer *http.Response) error {
				confine(answer.Header, link)
				return nil
			},
			ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
				problem := fault.New(client.CodePortClosed, "port %d did not answer in HTTP: %.200v", link.Port(), err)
				failure = cmp.Or(context.Cause(ctx), error(problem))
			},
		}
		proxy.ServeHTTP(finalOnly{w}, r.WithContext(ctx))
	})
	return cmp.Or(err, failure)
}

// finalOnly drops the interim answers, such as early hints, whose headers are not confined.
type finalOnly struct{ http.ResponseWriter }

func (w finalOnly) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w finalOnly) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// asLocalRequest has a request look as if its browser were beside the server. A dev server refuses any other host name.
func asLocalRequest(p *httputil.ProxyRequest, link *links.Link) {
	local := url.URL{Scheme: "http", Host: fmt.Sprint("localhost:", link.Port())}
	out := p.Out
	out.URL.Scheme = local.Scheme
	out.URL.Host = local.Host
	out.URL.RawQuery = p.In.URL.RawQuery
	out.Host = local.Host
	for _, name := range []string{"Origin", "Referer"} {
		if rest, isOwn := strings.CutPrefix(out.Header.Get(name), originText(link.Origin)); isOwn {
			out.Header.Set(name, local.String()+rest)
		}
	}
	// The pass is not the session's to see. The other cookies are left exactly as they came.
	cookies := strings.Split(strings.Join(out.Header.Values("Cookie"), "; "), ";")
	cookies = slices.DeleteFunc(cookies, func(cookie string) bool { return isNamed(cookie, passCookie(link).Name) })
	out.Header.Del("Cookie")
	if rest := strings.TrimSpace(strings.Join(cookies, ";")); rest != "" {
		out.Header.Set("Cookie", rest)
	}
}

// isNamed reports whether a cookie, or one of its attributes, has a name.
func isNamed(pair, name string) bool {
	own, _, _ := strings.Cut(pair, "=")
	return strings.EqualFold(strings.TrimSpace(own), name)
}

// confine keeps the effects of an answer's headers within the link's origin.
func confine(header http.Header, link *links.Link) {
	protect(header)
	header.Del("Clear-Site-Data") // which would reach the whole site, and so the other links
	// A cache in front would go on serving a link that is over, or one that is for members.
	private := strings.NewReplacer("public", "private", "s-maxage", "max-age").Replace(strings.ToLower(header.Get("Cache-Control")))
	header.Set("Cache-Control", strings.TrimSuffix("private, "+private, ", "))
	cookies := header.Values("Set-Cookie")
	header.Del("Set-Cookie")
	for _, cookie := range cookies {
		parts := strings.Split(cookie, ";")
		if !isNamed(parts[0], passCookie(link).Name) {
			attributes := slices.DeleteFunc(parts[1:], func(part string) bool { return isNamed(part, "Domain") })
			header.Add("Set-Cookie", strings.Join(append(parts[:1], attributes...), ";"))
		}
	}
	if to, err := url.Parse(header.Get("Location")); err == nil && isLocal(to, link.Port()) {
		to.Scheme = link.Origin.Scheme
		to.Host = link.Origin.Host
		header.Set("Location", to.String())
	}
}

func isLocal(address *url.URL, port int) bool {
	return address.Port() == strconv.Itoa(port) && slices.Contains([]string{"localhost", "127.0.0.1", "0.0.0.0", "::1"}, address.Hostname())
}
