kind: Org
name: acme
---
kind: Member
name: member-1
scope: acme
role: owner
---
# The agent runs in one container, and its commands in another.
kind: Profile
name: deploys
scope: acme
runMode: paired
persistent: true # a thread keeps its files when it goes quiet
limits: {cpus: 1, memory: 1Gi}
---
kind: Scope
name: acme/prod/deploys
profile: deploys
