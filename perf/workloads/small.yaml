# One small record a request, from many producers that each wait for their answer.
name: small
topics: 1
partitionsPerTopic: 16
messageSize: 100
useRandomizedPayloads: true
randomBytesRatio: 1
keyDistributor: NO_KEY
producersPerTopic: 64
subscriptionsPerTopic: 0
testDurationMinutes: 0.5
leat:
  in-flight: 1
  linger: 0s
