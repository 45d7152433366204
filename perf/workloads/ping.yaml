# One small record in flight.
name: ping
topics: 1
partitionsPerTopic: 1
messageSize: 100
useRandomizedPayloads: true
randomBytesRatio: 1
keyDistributor: NO_KEY
producersPerTopic: 1
subscriptionsPerTopic: 0
testDurationMinutes: 0.5
leat:
  in-flight: 1
  linger: 0s
