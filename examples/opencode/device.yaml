kind: Profile
name: default
scope: acme
runMode: device
device: laptop
persistent: true
