package console

import (
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
)

const signInCookie, flowCookie, outcomeCookie = "remit", "remit-oidc", "remit-outcome"

// signedOut is the value of the outcome's cookie after a sign-out, which has no receipt.
const signedOut = "signed-out"

// cookieName returns a cookie's full name. On HTTPS it has the prefix that keeps other hosts of the domain from
// setting the cookie.
func (c *Console) cookieName(name string) (_ string, secure bool) {
	if strings.HasPrefix(c.URL, "https:") {
		return "__Host-" + name, true
	}
	return name, false
}

func (c *Console) cookie(v *visit, name string) string {
	name, _ = c.cookieName(name)
	if cookie, err := v.r.Cookie(name); err == nil {
		return cookie.Value
	}
	return ""
}

// setCookie sets a cookie, or removes it if the value is empty. SameSite=Lax lets a link from a chat, or from the
// identity provider, arrive signed in.
func (c *Console) setCookie(v *visit, name, value string, lasts time.Duration) {
	cookie := &http.Cookie{
		Value:    value,
		Path:     Root,
		MaxAge:   int(lasts.Seconds()),
		HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
	}
	cookie.Name, cookie.Secure = c.cookieName(name)
	if cookie.Secure {
		cookie.Path = "/"
	}
	if value == "" {
		cookie.MaxAge = -1
	}
	http.SetCookie(v.w, cookie)
}

type signInData struct {
	Provider bool
	// Orgs are those to choose from, for somebody who is a member of several.
	Orgs []string
	Next string
	// Draft is a form that was sent after its sign-in had ended.
	Draft string
}

func (c *Console) signInPage(v *visit) error {
	if c.cookie(v, outcomeCookie) == signedOut {
		c.setCookie(v, outcomeCookie, "", 0)
		v.Outcome.Message = "You are signed out."
	}
	return show(v, "sign-in", "Sign in", signInData{Provider: c.Provider != nil, Next: v.Query("next"), Draft: v.field("draft")})
}

// askToSignInAgain answers a form whose sign-in has ended. The page carries the form, since nothing is stored for a stranger.
func (c *Console) askToSignInAgain(v *visit) error {
	v.fail(fault.WithHint(fault.New(client.CodeUnauthenticated, "your sign-in has ended, so nothing was changed"),
		"Sign in again, and you get back what you typed."))
	return show(v, "sign-in", "Sign in", signInData{
		Provider: c.Provider != nil,
		Next:     v.field("from"),
		Draft:    withoutSecret(v.r.PostForm).Encode(),
	})
}

func (c *Console) signIn(v *visit) error {
	if err := c.signInByToken(v); err != nil {
		v.Who = guard.Principal{}
		v.fail(err)
		return c.signInPage(v)
	}
	next := pageAt(v.Query("next"))
	draft, err := url.ParseQuery(v.field("draft"))
	if err != nil || len(draft) == 0 {
		return v.redirect(next)
	}
	problem := fault.New(client.CodeForbidden, "your sign-in had ended, so nothing was changed yet")
	problem.Hint = "What you typed is back. Send it again."
	return c.once(v, func() outcome { return outcome{To: next, Problem: problem, Typed: draft} })
}

// signInByToken needs no token from a browser that has signed in meanwhile, as in another tab.
func (c *Console) signInByToken(v *visit) error {
	isSignedIn := c.admit(v) == nil
	if isSignedIn && v.field("token") == "" {
		return nil
	}
	p, err := c.Guard.Authenticate(v.ctx(), v.field("token"))
	if err != nil || (isSignedIn && p.TokenID == v.Who.TokenID) {
		return err
	}
	return c.enter(v, p)
}

// enter signs the browser in.
func (c *Console) enter(v *visit, p guard.Principal) error {
	secret, err := c.Guard.SignIn(v.ctx(), p)
	if err != nil {
		return err
	}
	v.Who, v.secret = p, secret
	c.setCookie(v, signInCookie, secret, guard.SignInLasts)
	return nil
}

func (c *Console) signOut(v *visit) error {
	err := c.admit(v)
	if err == nil {
		err = v.checkFormKey()
	}
	if err == nil {
		err = c.Guard.SignOut(v.ctx(), v.Who, v.secret)
	}
	if err != nil && !isSignedOut(err) {
		return err
	}
	c.setCookie(v, signInCookie, "", 0)
	c.setCookie(v, outcomeCookie, signedOut, time.Minute)
	return v.redirect(link("sign-in"))
}
