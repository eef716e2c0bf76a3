kind: Org
name: acme
privateRanges: [127.0.0.1/32]    # model.py listens on loopback
---
# Only the agent side gets MODEL_URL, and a placeholder in MODEL_KEY.
kind: Connector
name: model
scope: acme
type: model
url: http://127.0.0.1:7412/v1
env: {placeholder: MODEL_KEY, url: MODEL_URL}
secret: {value: example-model-key}
---
kind: Device
name: laptop
scope: acme
---
kind: Scope
name: acme
connectors: [model]
devices: [laptop]
