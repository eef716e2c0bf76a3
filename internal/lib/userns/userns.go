// Package userns says why a machine keeps user namespaces from ordinary users, and what its administrator can do.
package userns

import (
	"os"
	"path/filepath"
	"strings"
)

// Remedy takes the folder that has the kernel's settings, and what to do where AppArmor wants a program to have a profile.
func Remedy(settings, appArmor string) string {
	for _, restriction := range []struct{ setting, value, remedy string }{
		{
			"kernel/apparmor_restrict_unprivileged_userns", "1",
			"AppArmor allows user namespaces only to programs with a profile. " + appArmor,
		},
		{"kernel/unprivileged_userns_clone", "0", "run `sudo sysctl kernel.unprivileged_userns_clone=1`"},
		{"user/max_user_namespaces", "0", "run `sudo sysctl user.max_user_namespaces=10000`"},
	} {
		value, _ := os.ReadFile(filepath.Join(settings, restriction.setting))
		if strings.TrimSpace(string(value)) == restriction.value {
			return restriction.remedy
		}
	}
	return "allow unprivileged user namespaces on this machine or in this container"
}
