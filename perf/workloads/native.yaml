# Small records with the client's default settings, as fast as the broker takes them.
name: native
topics: 1
partitionsPerTopic: 16
messageSize: 100
useRandomizedPayloads: true
randomBytesRatio: 1
keyDistributor: NO_KEY
producersPerTopic: 1
subscriptionsPerTopic: 0
testDurationMinutes: 0.5
leat:
  rate: max
