// Package gate is a sandbox's only way out. It asks policy about each connection, dials the destination, and puts a
// connector's secret where the sandbox put a placeholder.
//
// The broker opens a [Session] for each of its sessions, and hands every connection from that session's sandboxes to
// [Session.Serve]. Whose connection it is follows from the link that it came on, never from what the sandbox says.
//
// # Words
//
//   - A session's entitlements are the connectors and private ranges that it has at one moment. They are loaded when
//     first needed, and again each minute and after every change.
//   - An authorization is a decision that stays in force while something goes on: a connection, an HTTP request, a
//     database login or an SSH command. It is decided again after every change to policy, the catalog or the asker. If
//     it is then refused, the gate cuts its connection.
//   - A refusal is the gate's or policy's "no". An outage is the failure of something that was allowed. Both go into
//     the [Report] of each exec that is running.
//
// # The life of a connection
//
//  1. [Session.Serve] registers the connection, and takes one of the session's slots (connection.go, limits.go).
//  2. The destination is the one that the runner captured, or the one in a request to the proxy (connection.go).
//  3. Policy is asked about the name, the name is resolved, and policy is asked about the addresses. Only those
//     addresses are ever dialled. The decision is in the audit log before anything is dialled (admit.go).
//  4. The connection is served in one of three modes. Its bytes pass through (passthrough.go); or the gate reads each
//     HTTP request because policy asked to inspect them (http.go); or the destination has a connector, and the handler
//     of the connector's type serves it (protocols.go).
//  5. Each use of a secret is an authorization of its own, which may wait for a person (authorization.go). So is each
//     SQL statement, where the gate reads those (sql.go).
//  6. The connection ends when either end hangs up or the gate cuts it. Its context then ends, which closes all that it
//     has open, and Serve records what it has carried (traffic.go).
//
// Some connectors' secrets are first exchanged for a token (minted.go), or only sign a request (protocol_aws.go).
//
// To add a type of connector, start at the table in package connector.
//
// # Locks
//
// Take locks in this order:
//
//	authorization.mu -> Session.loading -> Session.mu
//	limits.mu -> Session.mu
//
// Gate.mu and upstreams.mu are never held together with another lock.
//
// Gate.mu is the only lock that sessions share. It guards a map and nothing else, as does Session.mu within a session.
// Policy is evaluated and the audit log is written under authorization.mu, Session.loading and limits.mu, so a slow
// policy or disk holds up only the session that needs it. A wait for a person holds no lock.
//
// The methods that take a context may evaluate policy and write to the audit log. Do not call them under a lock that
// other sessions need.
package gate
