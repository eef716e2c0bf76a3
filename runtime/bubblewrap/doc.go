// Package bubblewrap runs sandboxes with bwrap, which needs no daemon and no root.
package bubblewrap
