package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/catalog"
	"github.com/remit-exec/remit/internal/state/receipt"
)

// changeWithin bounds a change, which goes on if the browser hangs up, as it does at a double click.
const changeWithin = 5 * time.Minute

// secretShownFor is how long the browser that has made a token or an invitation can still see it.
const secretShownFor = 10 * time.Minute

// change carries out a form. If it fails, the browser goes back to the form.
type change func(*visit) (outcome, error)

// outcome is what came of a form. It is kept in a receipt, so that the same form sent again leads to the same outcome.
type outcome struct {
	// To is the page that comes next.
	To string
	// Message says what has happened. Idle says that there was nothing to do.
	Message  string
	Idle     bool
	Warnings []client.Warning

	// Problem is why the form was not taken. Typed is then what it held, but for its secret.
	Problem *client.Problem
	Typed   url.Values

	// Token and Invitation have secrets, which were made at MadeAt.
	Token      *client.Token
	Invitation *client.Invitation
	MadeAt     time.Time
}

func done(to, format string, args ...any) (outcome, error) {
	return outcome{To: to, Message: fmt.Sprintf(format, args...)}, nil
}

// nothingToDo is for a form that asks for what is so already.
func nothingToDo(to, format string, args ...any) (outcome, error) {
	return outcome{To: to, Message: fmt.Sprintf(format, args...), Idle: true}, nil
}

// FormKey returns the token against cross-site requests. Each form holds it, and no other site can read it.
func (v *visit) FormKey() string { return guard.Digest("form " + v.secret) }

// NewFormID returns what tells a form from the same one on another load of its page.
func (*visit) NewFormID() string { return rand.Text() }

func (v *visit) checkFormKey() error {
	if subtle.ConstantTimeCompare([]byte(v.field("formKey")), []byte(v.FormKey())) == 1 {
		return nil
	}
	return fault.WithHint(fault.New(client.CodeForbidden, "the form is not from this sign-in"), "Nothing was changed. Send it again from here.")
}

// from returns the page that the posted form was on.
func (v *visit) from() string { return pageAt(v.field("from")) }

// asChange carries out a form of somebody who has signed in.
func (c *Console) asChange(do change) func(*visit) error {
	return func(v *visit) error {
		err := c.admit(v)
		if isSignedOut(err) {
			return c.askToSignInAgain(v)
		}
		if err != nil {
			return err
		}
		return c.once(v, func() outcome {
			result, err := outcome{}, v.checkFormKey()
			if err == nil {
				result, err = do(v)
			}
			if err != nil {
				return outcome{To: v.from(), Problem: v.problemOf(err), Typed: withoutSecret(v.r.PostForm)}
			}
			return result
		})
	}
}

// withoutSecret returns a form as it may be kept and shown again, with a note if it had a secret.
func withoutSecret(form url.Values) url.Values {
	kept := maps.Clone(form)
	if tidy(kept.Get("secret")) != "" {
		kept.Set("secretDropped", "1")
	}
	kept.Del("secret")
	kept.Del("formKey")
	return kept
}

func (c *Console) receipts() receipt.Book[outcome] {
	return receipt.Book[outcome]{Shelf: c.Receipts}
}

func (v *visit) receiptKey(id string) receipt.Key {
	return receipt.Key{ID: id, Sender: v.Own(), Holder: v.secret}
}

// once calls do unless the browser has sent just this form before, and sends the browser on to the outcome.
func (c *Console) once(v *visit, do func() outcome) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(v.ctx()), changeWithin)
	defer cancel()
	v.r = v.r.WithContext(ctx)
	formID := cmp.Or(v.field("formId"), rand.Text())
	v.receiptID = guard.Digest(fmt.Sprintf("%q %q %q %q", v.secret, formID, v.Here(), v.r.PostForm.Encode()))

	result, isKnown, err := c.receipts().Once(ctx, v.receiptKey(v.receiptID), do)
	switch {
	case errors.Is(err, receipt.ErrUnsettled):
		problem := fault.New(client.CodeUnavailable, "this form was sent before, and what came of it is not known yet")
		return fault.WithHint(problem, "Go back, and see how things stand before you send it again.")
	case err != nil && isKnown: // with no receipt the next page could not tell, so this one does
		c.Logger.WarnContext(ctx, "cannot keep what came of a form", "error", err)
		v.Outcome, v.Problem = result, result.Problem
		return show(v, "problem", "Sent", wayBack{Page: result.To})
	case err != nil:
		return err
	}
	if to, err := url.Parse(result.To); err == nil && result.Problem != nil && to.Path == v.r.URL.Path {
		query := to.Query()
		query.Set(failedParameter, v.receiptID)
		return v.redirect(to.Path + "?" + query.Encode())
	}
	c.setCookie(v, outcomeCookie, v.receiptID, time.Minute)
	return v.redirect(result.To)
}

// failedParameter names the receipt of a form that has failed on its own page, so that a reload keeps what was typed.
const failedParameter = "failed"

// takeOutcome gives a page the outcome that has led to it. The cookie goes, so that a reload does not say it again.
func (c *Console) takeOutcome(v *visit) {
	query := v.r.URL.Query()
	id := cmp.Or(query.Get(failedParameter), c.cookie(v, outcomeCookie))
	if query.Has(failedParameter) { // the page's links and forms must not lead to it again
		query.Del(failedParameter)
		v.r.URL.RawQuery = query.Encode()
	}
	if id == "" || v.r.Header.Get(refreshHeader) != "" {
		return
	}
	result, err := c.receipts().Read(v.ctx(), v.receiptKey(id))
	if page, _, _ := strings.Cut(result.To, "?"); err != nil || page != v.r.URL.Path {
		return
	}
	c.setCookie(v, outcomeCookie, "", 0)
	v.Outcome, v.Problem = result, result.Problem
}

// madeSecret returns the outcome that the page's address names, if its secret may still be shown.
func (c *Console) madeSecret(v *visit) (outcome, error) {
	result, err := c.receipts().Read(v.ctx(), v.receiptKey(v.Query("receipt")))
	if err != nil && !errors.Is(err, receipt.ErrNone) {
		return result, err
	}
	if time.Since(result.MadeAt) > secretShownFor {
		return result, errSecretGone()
	}
	return result, nil
}

func errSecretGone() error {
	return fault.WithHint(fault.New(client.CodeNotFound, "that secret is no longer shown"), "If you have not kept it, make a new one.")
}

// seen returns what the page of the posted form showed of a resource.
func (v *visit) seen() *catalog.Form {
	return &catalog.Form{Version: v.field("was"), Confirmed: v.field("confirmed")}
}

// Unconfirmed returns the side effect that sending the page's form again would confirm, or "".
func (v *visit) Unconfirmed() string {
	if v.Problem == nil || v.Problem.Code != fault.CodeUnconfirmed {
		return ""
	}
	return v.Problem.Detail
}
