kind: Profile
name: default
scope: acme
runMode: paired
persistent: true
