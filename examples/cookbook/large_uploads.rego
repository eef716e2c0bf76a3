# A person approves a request with a large body.
# Set the profile's limits.upload too, which bounds the sum of small ones.
package remit.egress

# The gate sees a request's size only where it reads requests.
inspect if input.destination.port in {80, 443}

ask contains {"code": "large_upload", "message": $"this sends much to {input.destination.host}"} if _large

_large if input.http.size > units.parse_bytes("10MiB")

# Its size is not known beforehand.
_large if input.http.size < 0
