// Package sandbox keeps each sandbox linked to the broker, from its start to its removal. It also keeps blank
// sandboxes warm, and reaps those that belong to no session.
//
// A session holds a [Target] for each side that runs in a sandbox. The target's [Sandbox] goes through these steps:
//
//  1. It is created by the runtime's driver, or taken from the warm pool. No command has run in it yet, so whoever
//     answers on its link is its runner. It starts on the volume of its side's disk, or else is given the disk's files.
//  2. It is recorded in the store, with its runner's key and boot id. Only then can it be sent anything. After a
//     restart, the next broker adopts it from this record.
//  3. It is kept linked. A link that breaks is made again, for as long as the sandbox's lease.
//  4. It is destroyed when its session ends or stops, which leaves the disk. If it does not start, or cannot be
//     reached, its owner is told, and ends or pauses the session.
//
// # Locks
//
// Target.mu comes before Manager.mu, the pool's lock and Sandbox.mu, which are held only to read or change fields.
// Sandbox.settingUp is held over a call to that one sandbox's runner.
package sandbox
