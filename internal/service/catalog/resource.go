package catalog

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/document"
	"github.com/remit-exec/remit/internal/state/store"
)

var settingsRef = client.Ref{Kind: client.KindSettings}

func orgRef(name string) client.Ref { return client.Ref{Kind: client.KindOrg, Name: name} }

func scopeRef(s scope.Scope) client.Ref { return client.Ref{Kind: client.KindScope, Name: string(s)} }

func profileRef(owner scope.Scope, name string) client.Ref {
	return client.Ref{Kind: client.KindProfile, Scope: string(owner), Name: name}
}

// ownerOf returns the scope that a resource belongs to, which decides who may touch it.
func ownerOf(ref client.Ref) scope.Scope {
	if ref.Kind == client.KindOrg || ref.Kind == client.KindScope {
		return scope.Scope(ref.Name)
	}
	return scope.Scope(ref.Scope)
}

// label names a resource for people.
func label(ref client.Ref) string {
	switch {
	case ref.Scope != "":
		return fmt.Sprintf("%s %s in %s", ref.Kind, ref.Name, ref.Scope)
	case ref.Name != "":
		return fmt.Sprintf("%s %s", ref.Kind, ref.Name)
	}
	return string(ref.Kind)
}

func encode[T any](ref client.Ref, resource T) store.Resource {
	body, _ := json.Marshal(resource) // resources hold nothing that JSON cannot
	return store.Resource{Org: ownerOf(ref).Org(), Ref: ref, Body: string(body)}
}

func decode[T any](row store.Resource) (*T, error) {
	resource := new(T)
	if err := json.Unmarshal([]byte(row.Body), resource); err != nil {
		return nil, fmt.Errorf("reading the stored %s: %w", label(row.Ref), err)
	}
	return resource, nil
}

// declared is a resource from a file.
type declared struct {
	store.Resource
	doc *document.Document
}

func parse(source, dir string, data []byte) (*document.File, []declared, error) {
	file := document.Parse(cmp.Or(source, "input"), data)
	var resources []declared
	first := map[client.Ref]*document.Document{}
	for _, doc := range file.Documents {
		row, ok := parseOne(checker{doc: doc, dir: dir})
		if other := first[row.Ref]; ok && other != nil {
			doc.Complain("name", "%s is declared twice, first at %s", label(row.Ref), other.Where())
		}
		first[row.Ref] = doc
		resources = append(resources, declared{row, doc})
	}
	if file.Err() != nil {
		return nil, nil, invalid(file)
	}
	if len(resources) == 0 {
		return nil, nil, fault.New(client.CodeInvalidResource, "%s holds no resources", cmp.Or(source, "the request"))
	}
	return file, resources, nil
}

func invalid(file *document.File) error {
	problem := fault.New(client.CodeInvalidResource, "%v", file.Err())
	problem.Field = file.FaultyField()
	return problem
}

func kinds() []string {
	return []string{
		string(client.KindOrg), string(client.KindMember), string(client.KindProfile),
		string(client.KindConnector), string(client.KindDevice), string(client.KindScope), string(client.KindSettings),
	}
}

func parseOne(c checker) (store.Resource, bool) {
	doc := c.doc
	text := doc.Text("kind")
	kind, err := document.Choose(text, kinds())
	switch client.Kind(kind) {
	case client.KindSettings:
		return parseAs(c, checker.settings)
	case client.KindOrg:
		return parseAs(c, checker.org)
	case client.KindMember:
		return parseAs(c, checker.member)
	case client.KindProfile:
		return parseAs(c, checker.profile)
	case client.KindConnector:
		return parseAs(c, checker.connector)
	case client.KindDevice:
		return parseAs(c, checker.device)
	case client.KindScope:
		return parseAs(c, checker.scope)
	}
	if text == "" {
		doc.Complain("", "this resource has no kind; add one, as in `kind: Profile`")
	} else {
		doc.Complain("kind", "kind: %v", err)
	}
	return store.Resource{}, false
}

func parseAs[T any](c checker, check func(checker, *T) client.Ref) (store.Resource, bool) {
	var resource T
	if !document.Decode(c.doc, &resource) {
		return store.Resource{}, false
	}
	ref := check(c, &resource)
	return encode(ref, resource), true
}
