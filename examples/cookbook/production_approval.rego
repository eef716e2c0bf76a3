# A person approves each use of a connector named prod-…, unless it only reads.
package remit.connector

ask contains {"code": "production_approval", "message": $"{input.connector.name} is production"} if {
	startswith(input.connector.name, "prod-")
	not _reads_production
}

_reads_production if input.http.method in {"GET", "HEAD"}

_reads_production if input.git.operation == "fetch"

_reads_production if {
	input.kubernetes.verb in {"get", "list", "watch"}
	not input.kubernetes.subresource in {"exec", "attach", "portforward", "proxy"}
}
