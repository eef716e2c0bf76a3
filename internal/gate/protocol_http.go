package gate

import (
	"bytes"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// maxForm bounds a form in which the gate looks for a placeholder.
const maxForm = 1 << 20

// findHTTPUse is for the types http and model.
func findHTTPUse(e *exchange, g grant) (*secretUse, error) {
	switch {
	case g.AWS != nil:
		return findAWSUse(e, g)
	case g.ClientCertificate:
		return &secretUse{inject: func(_ *http.Request, secret string) { e.clientCertificate = secret }}, nil
	}
	return findPlaceholderUse(e, g)
}

// findPlaceholderUse finds a request that asks for the secret by holding the placeholder in a header, or in a place that the
// connector names.
func findPlaceholderUse(e *exchange, g grant) (*secretUse, error) {
	placeholder := e.session.placeholder(g)
	headers := headersHolding(e.in.Header, placeholder)
	inQuery := hasParameter(e.in.URL.RawQuery, g.Query, placeholder)
	inPath := g.PathPrefix != "" && strings.HasPrefix(e.in.URL.EscapedPath(), g.PathPrefix+placeholder)
	form, err := e.readForm(g)
	inForm := hasParameter(form, g.FormField, placeholder)
	if err != nil || (len(headers) == 0 && !inQuery && !inPath && !inForm) {
		return nil, err
	}
	use := &secretUse{}
	use.facts.Headers = headers
	use.inject = func(out *http.Request, secret string) {
		for _, name := range headers {
			values := out.Header.Values(name) // not a copy
			for i, value := range values {
				if login, isBasic := decodeBasic(value); isBasic && strings.Contains(login, placeholder) {
					values[i] = e.encodeBasic(strings.Replace(login, placeholder, secret, 1), login)
				} else {
					values[i] = strings.Replace(value, placeholder, secret, 1)
				}
			}
		}
		if inQuery {
			out.URL.RawQuery = replaceParameter(out.URL.RawQuery, g.Query, placeholder, secret)
		}
		if inPath { // the request goes on with the path that is in its RequestURI
			out.RequestURI = g.PathPrefix + url.PathEscape(secret) + strings.TrimPrefix(out.URL.EscapedPath(), g.PathPrefix+placeholder)
		}
		if inForm {
			sent, _ := io.ReadAll(out.Body) // which is in memory, and may have another connector's secret by now
			setBody(out, []byte(replaceParameter(string(sent), g.FormField, placeholder, secret)))
		}
	}
	return use, nil
}

// readForm returns the request's body if that is a small form and the connector has a field. The body stays whole.
func (e *exchange) readForm(g grant) (string, error) {
	mediaType, _, _ := mime.ParseMediaType(e.in.Header.Get("Content-Type"))
	if g.FormField == "" || mediaType != "application/x-www-form-urlencoded" {
		return "", nil
	}
	body, isWhole, err := readAhead(e.in, maxForm)
	if !isWhole {
		return "", err
	}
	return string(body), nil
}

// readAhead returns a request's body, if it is no longer than a limit. Either way the body stays whole.
func readAhead(r *http.Request, limit int64) (body []byte, isWhole bool, err error) {
	if r.ContentLength > limit {
		return nil, false, nil
	}
	body, err = io.ReadAll(io.LimitReader(r.Body, limit+1))
	if err == nil && int64(len(body)) <= limit {
		setBody(r, body)
		return body, true, nil
	}
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body), r.Body))
	return nil, false, err
}

func setBody(r *http.Request, body []byte) {
	r.Body = io.NopCloser(bytes.NewReader(body))
	r.ContentLength = int64(len(body))
	r.TransferEncoding = nil
}

// hasParameter reports whether a query or a form has a parameter with just this value.
func hasParameter(encoded, name, value string) bool {
	return name != "" && slices.Contains(strings.Split(encoded, "&"), name+"="+value)
}

func replaceParameter(encoded, name, placeholder, secret string) string {
	parameters := strings.Split(encoded, "&")
	parameters[slices.Index(parameters, name+"="+placeholder)] = name + "=" + url.QueryEscape(secret)
	return strings.Join(parameters, "&")
}

// headersHolding returns the names of the headers that hold a placeholder, as it is or in a Basic login. They are
// sorted, and in lower case.
func headersHolding(header http.Header, placeholder string) []string {
	holds := func(value string) bool {
		login, isBasic := decodeBasic(value)
		return strings.Contains(value, placeholder) || (isBasic && strings.Contains(login, placeholder))
	}
	var names []string
	for name, values := range header {
		if slices.ContainsFunc(values, holds) {
			names = append(names, strings.ToLower(name))
		}
	}
	slices.Sort(names)
	return names
}
