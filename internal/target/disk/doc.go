// Package disk keeps all that a session has written in a sandbox, for longer than the sandbox lives. Pausing, waking,
// recovery, forks and templates all rest on it.
//
// A disk is a record in the store, and content in one or both of two forms:
//
//   - A volume is the runtime's, on this machine. A sandbox writes straight to it, and where it can be cloned a copy
//     costs next to nothing.
//   - An archive is a compressed stream of the files, in the data folder or in a bucket. It works everywhere. It never
//     changes, so disks can share it. A runner packs and unpacks it, and the broker only bounds and stores the bytes.
//
// A disk whose sandbox has no volume is saved to an archive now and then. So is every disk if there is a bucket, and
// there a disk at rest gives up its volume, so that any replica can start on it.
//
// # Lifecycle
//
//  1. [Disk.Begin] says what a sandbox is to start on. If that is an empty volume, [Disk.Restore] fills it.
//  2. [Disk.Attach] records the sandbox's volume as the disk's, in the commit that records the sandbox. Until then the
//     record is untouched, so a start that fails loses nothing.
//  3. [Disk.Save] keeps the archive up to date, and [Disk.CopyLive] copies the disk while its sandbox goes on.
//  4. [Disk.Release] settles the disk once the sandbox is gone. [Keeper.CopyAtRest] can then copy it.
//  5. Its record is deleted, by its session or by the chores in room.go. Only then is its content removed.
//
// # What the reaper leaves
//
// Content is made before the commit that records it, and is held in memory meanwhile. [Keeper.Reap] removes what is
// neither held nor recorded, so a broker that dies at any step leaks nothing.
//
// # One writer
//
// Only the broker that holds a session starts a sandbox on its disks, and it first destroys any sandbox that still has
// the volume. A change to a disk's content names the version that it replaces, so a replica that has lost the session
// cannot store one.
//
// # Locks
//
// Each disk has a lock, which is held for as long as a step above takes. Keeper.mu and Disk.mu are held only to read or
// change fields.
package disk
