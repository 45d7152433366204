# Full 1 MB batches, as fast as the broker takes them.
name: bulk
topics: 1
partitionsPerTopic: 8
messageSize: 1024
useRandomizedPayloads: true
randomBytesRatio: 1
keyDistributor: NO_KEY
producersPerTopic: 1
subscriptionsPerTopic: 0
testDurationMinutes: 1
leat:
  rate: max
  total: 8GB
  batch-size: 1MB
  linger: 100ms
