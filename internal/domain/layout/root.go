package layout

// These are for a sandbox whose profile has root. Its image is two overlays, at / and at /usr, because the host image has
// its /usr from another place than the rest.
const (
	// Changes shows, read-only, the upper layer of each overlay, by these names.
	Changes = Dir + "/changes"
	// ImageLayer holds what has been changed outside /usr.
	ImageLayer = "image"
	// UsrLayer holds what has been changed in /usr.
	UsrLayer = "usr"

	// RootHome is root's home.
	RootHome = "/root"
	// Sudo is the name under which the runner starts a program as another user, by asking the first process.
	Sudo = "sudo"
	// SudoSocket is where the first process listens for that.
	SudoSocket = "@remit-sudo"
)

// RootCapabilities returns, by name, the number of each capability that root has in a sandbox. They let it own and
// change the sandbox's files and processes. None lets it mount, trace a process, or change the network or a limit.
func RootCapabilities() map[string]uint {
	return map[string]uint{
		"CAP_CHOWN": 0, "CAP_DAC_OVERRIDE": 1, "CAP_FOWNER": 3, "CAP_FSETID": 4, "CAP_KILL": 5, "CAP_SETGID": 6, "CAP_SETUID": 7,
	}
}
