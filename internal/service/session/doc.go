// Package session keeps sessions, their turns, and the templates that are saved from them.
//
// A session is one stretch of work in one conversation. When it opens or wakes, policy decides its placement, which it
// keeps for that run. Each of its two sides has a [target.Target] to run on. That is a sandbox or a device, and the
// little that differs here is read from [target.Kind], [target.Status] and the placement.
//
// # Lifecycle
//
//  1. [Service.Open] or [Service.BeginTurn] asks policy for a placement, stores the session, and starts its exec side.
//     Its disks are empty, or are copies (from.go). After a restart, [Service.Adopt] loads it from the store instead.
//  2. The session has at most one open turn. A caller begins and ends it. If a command comes with no turn open, an
//     implicit turn is opened for it.
//  3. Each command, file call or connection to a port is a [Work], begun by [Ref.Join] or [Ref.Use]. That is how a
//     cancelled turn, a denial or the session's end reaches it.
//  4. After a change to policy or to a device, [Service.Recheck] and its like ask about the placement again. A session
//     that is now denied loses its turn and its processes. It keeps its files, since the policy may be the mistake.
//  5. The session may pause. On request it is first only suspended (pause.go). When its time is up or its sandbox
//     fails, a persistent or suspended session stops: it gives up its targets and leaves memory (stop.go). The next
//     turn or work wakes it, which is step 1 again with the same id and disks (wake.go).
//  6. The session ends on request, when [Service.Sweep] or [Service.SweepStopped] finds its time up, or when its sandbox
//     fails. The end is stored first, and its targets are cleared up in the background.
//
// The table of a session's states is in state.go. Only a session that has targets is in memory. All that is known of one
// that has stopped or ended is in the store.
//
// # Locks
//
// In this order:
//
//  1. A conversation's lock, held while its session is found or opened. Only requests for that conversation take it.
//  2. A session's run lock, held while it is suspended, continued or woken, which waits for its runners.
//  3. session.mu, held from a decision about one session until that decision is stored. No other session takes it,
//     and nothing is dialled under it.
//  4. The locks of targets and of the gate.
//  5. Service.mu, which all sessions share, and which is held only to read or change its maps.
package session
