kind: Org
name: acme
privateRanges: [127.0.0.1/32]    # tracker.py listens on loopback
---
# Commands get TRACKER_URL, and a placeholder in TRACKER_TOKEN.
kind: Connector
name: tracker
scope: acme
type: http
url: http://127.0.0.1:7411
secret: {value: example-key}
---
kind: Scope
name: acme
connectors: [tracker]
