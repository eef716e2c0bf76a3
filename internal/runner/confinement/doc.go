// Package confinement keeps commands on a person's own computer within what that person allows. `remit run --here` and a
// confined device both use it.
//
// # What commands find
//
// They find the allowed folders at their real paths, the machine's programs and the toolchains on the owner's PATH
// read-only, and a home and a /tmp of their own. Nothing else is there (plan.go). Within the folders, guards hide secret
// files and keep what would later run outside as it is (guards.go).
//
// # Processes
//
//	the owner's process      outside: a device's runner, or remit
//	└ the warden             has the namespaces, and may mount in them; commands cannot see it
//	  └ the first process    builds the root, gives up its privileges, and serves the session
//	    └ commands
//
// [Start] starts the warden, which calls [Ward]. The first process calls [Enter].
//
// These are the namespaces that a bubblewrap sandbox has, made without bwrap. A guard is a mount, and the kernel drops a
// mount when the owner replaces the file beneath it, as git and most editors do. So a process must stay that can mount
// again, and bwrap leaves none.
//
// Landlock and a seccomp filter are a second layer (package restrict).
package confinement
