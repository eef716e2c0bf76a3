package linkdoor

import (
	"net/http"
	"strings"

	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/service/links"
)

// passCookie returns the cookie that holds a link's pass, without its value. On HTTPS its name has the prefix that keeps
// the pages of other links from setting it.
func passCookie(link *links.Link) *http.Cookie {
	cookie := &http.Cookie{
		Name:     "remit-link",
		Path:     "/",
		MaxAge:   int(guard.SignInLasts.Seconds()),
		HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
	}
	if link.Origin.Scheme == "https" {
		cookie.Name = "__Host-" + cookie.Name
		cookie.Secure = true
	}
	return cookie
}

func passIn(r *http.Request, link *links.Link) string {
	cookie, err := r.Cookie(passCookie(link).Name)
	if err != nil {
		return ""
	}
	return cookie.Value
}

// enter exchanges a ticket for a pass, and sends the browser to a page of the link, whatever next says.
func enter(w http.ResponseWriter, r *http.Request, link *links.Link) (err error) {
	cookie := passCookie(link)
	cookie.Value, err = link.PassFor(r.URL.Query().Get("ticket"))
	if err != nil {
		return err
	}
	http.SetCookie(w, cookie)
	protect(w.Header())
	w.Header().Set("Cache-Control", "no-store")
	next := strings.TrimPrefix(r.URL.Query().Get("next"), "/")
	http.Redirect(w, r, link.Origin.String()+"/"+next, http.StatusSeeOther)
	return nil
}
