package runner

import "os"

func inProc(*os.File) bool { return false }
