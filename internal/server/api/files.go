package api

import (
	"context"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/service/files"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

// PathInput names a file. It is exported because huma reads no other embedded struct.
type PathInput struct {
	SessionID string      `path:"id" maxLength:"64"`
	Side      client.Side `query:"side" enum:"exec,agent"`
	Device    string      `query:"device" maxLength:"64" doc:"A device in the session's scope, in the place of the exec side."`
	Path      string      `query:"path" required:"true" maxLength:"4096" doc:"Absolute, or relative to the work directory."`
}

type writeInput struct {
	PathInput
	Mode   string `query:"mode" pattern:"^0{0,3}[1-7][0-7]{0,2}$" patternDescription:"octal from 1 to 777" doc:"Without it a file keeps its mode, and a new one gets 644."`
	Sparse bool   `query:"sparse" doc:"Leave a hole for each block of zeros."`
}

type archiveInput struct {
	PathInput
	Exclude      []string `query:"exclude,explode" maxItems:"100" doc:"A pattern of paths to leave out, such as node_modules or src/*.o. It can be repeated."`
	SkipWithheld bool     `query:"skipWithheld" doc:"Leave out the files that policy withholds, and list them in the header Remit-Withheld."`
}

type removeInput struct {
	PathInput
	Recursive bool `query:"recursive"`
}

type skillInput struct {
	ID   string `path:"id" maxLength:"64"`
	Name string `path:"name" maxLength:"255"`
}

type attachmentInput struct {
	ID   string `path:"id" maxLength:"64"`
	Name string `path:"name" maxLength:"255"`
	Path string `query:"path" maxLength:"4096" doc:"Another place than .remit, where it outlives the session."`
}

type moveInput struct {
	PathInput
	To string `query:"to" required:"true" maxLength:"4096"`
}

// provideRoutes are for what a platform gives a session.
func (d *router) provideRoutes() {
	upload(d, d.operation("writeAttachment", "PUT /v1/sessions/{id}/attachments/{name}", "Upload an attachment"),
		octetStream, httplimit.SenderStall,
		func(ctx context.Context, c call, in *attachmentInput, body io.Reader) (*client.FileInfo, error) {
			return d.Files.WriteAttachment(ctx, c.principal, in.ID, in.Name, in.Path, body)
		})
	upload(d, d.operation("writeSkill", "PUT /v1/sessions/{id}/skills/{name}", "Upload a skill's folder as tar"),
		tarStream, httplimit.SenderStall,
		func(ctx context.Context, c call, in *skillInput, body io.Reader) (*client.FileInfo, error) {
			return d.Files.WriteSkill(ctx, c.principal, in.ID, in.Name, body)
		})
	upload(d, d.operation("writeInstructions", "PUT /v1/sessions/{id}/instructions", "Upload AGENTS.md"), octetStream,
		httplimit.SenderStall,
		func(ctx context.Context, c call, in *idPath, body io.Reader) (*client.FileInfo, error) {
			return d.Files.WriteInstructions(ctx, c.principal, in.ID, body)
		})
}

func (d *router) fileRoutes() {
	const base = " /v1/sessions/{id}/files"
	route(d, d.operation("statFile", "GET"+base+"/stat", "Describe a file or folder"),
		func(ctx context.Context, c call, in *PathInput) (*client.FileInfo, error) {
			return d.Files.Stat(ctx, c.principal, files.Path(*in))
		})
	largeRoute(d, d.operation("listFiles", "GET"+base+"/list", "List a folder"),
		func(ctx context.Context, c call, in *PathInput) (*client.FileList, error) {
			return d.Files.List(ctx, c.principal, files.Path(*in))
		})
	download(d, d.operation("readFile", "GET"+base, "Download a file"), octetStream,
		func(ctx context.Context, c call, in *PathInput, body *responseBody) error {
			if err := httplimit.AwaitStreamRoom(ctx, httplimit.LinkWindow); err != nil {
				return err
			}
			return d.Files.Read(ctx, c.principal, files.Path(*in), body)
		})
	download(d, d.operation("readArchive", "GET"+base+"/archive", "Download a folder as tar"), tarStream,
		d.readArchive)
	upload(d, d.operation("writeFile", "PUT"+base, "Upload a file, all or nothing"), octetStream, httplimit.SenderStall,
		func(ctx context.Context, c call, in *writeInput, body io.Reader) (*client.FileInfo, error) {
			mode, _ := strconv.ParseUint(in.Mode, 8, 32) // the pattern has passed it, or it is empty
			write := d.Files.Write
			if in.Sparse {
				write = d.Files.WriteSparse
			}
			return write(ctx, c.principal, files.Path(in.PathInput), fs.FileMode(mode), httplimit.ReadAhead(c.r, body))
		})
	upload(d, d.operation("writeArchive", "PUT"+base+"/archive", "Unpack a tar archive into a folder"), tarStream,
		httplimit.SenderStall,
		func(ctx context.Context, c call, in *PathInput, body io.Reader) (*client.FileInfo, error) {
			return d.Files.WriteArchive(ctx, c.principal, files.Path(*in), httplimit.ReadAhead(c.r, body))
		})
	route(d, d.operation("makeDir", "POST"+base+"/mkdir", "Make a folder"),
		func(ctx context.Context, c call, in *PathInput) (*client.FileInfo, error) {
			return d.Files.MakeDir(ctx, c.principal, files.Path(*in))
		})
	route(d, d.operation("moveFile", "POST"+base+"/move", "Rename a file or folder"),
		func(ctx context.Context, c call, in *moveInput) (*client.FileInfo, error) {
			return d.Files.Move(ctx, c.principal, files.Path(in.PathInput), in.To)
		})
	action(d, d.operation("removeFile", "DELETE"+base, "Remove a file or folder"),
		func(ctx context.Context, c call, in *removeInput) error {
			return d.Files.Remove(ctx, c.principal, files.Path(in.PathInput), in.Recursive)
		})
}

func (d *router) readArchive(ctx context.Context, c call, in *archiveInput, body *responseBody) error {
	announce := func(withheld []string) {
		if in.SkipWithheld {
			setWithheldHeaders(c.w.Header(), withheld)
		}
	}
	if err := httplimit.AwaitStreamRoom(ctx, httplimit.LinkWindow); err != nil {
		return err
	}
	opts := client.ArchiveOptions{Exclude: in.Exclude, SkipWithheld: in.SkipWithheld}
	return d.Files.ReadArchive(ctx, c.principal, files.Path(in.PathInput), opts, announce, body)
}

// maxWithheldHeader keeps a response's headers within the 4 KiB that some reverse proxies take by default.
const maxWithheldHeader = 3 << 10

func setWithheldHeaders(h http.Header, withheld []string) {
	h.Set(client.HeaderWithheldCount, strconv.Itoa(len(withheld)))
	var listed []string
	size := 0
	for _, name := range withheld {
		encoded := strings.ReplaceAll(url.PathEscape(name), "%2F", "/")
		size += len(encoded) + len(",")
		if size > maxWithheldHeader {
			break
		}
		listed = append(listed, encoded)
	}
	if len(listed) > 0 {
		h.Set(client.HeaderWithheld, strings.Join(listed, ","))
	}
}
