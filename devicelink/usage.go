package devicelink

// Measure asks what a sandbox is using. A device's runner does not know it.
type Measure struct {
	// DiskLimit tells a disk that is the sandbox's own from a larger one that it shares.
	DiskLimit int64 `json:"diskLimit"`
}

// Usage is what a sandbox's processes and files take at one moment.
type Usage struct {
	// CPUs is how many were busy, on average, over a tenth of a second.
	CPUs float64 `json:"cpus"`
	// MemoryBytes is what the processes have resident. CacheBytes is 0 in a sandbox that has no cgroup.
	MemoryBytes int64 `json:"memoryBytes"`
	CacheBytes  int64 `json:"cacheBytes"`
	DiskBytes   int64 `json:"diskBytes"`
}

func (c *Measure) message() Message { return Message{Measure: c} }
