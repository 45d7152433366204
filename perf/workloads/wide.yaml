# keyed, over 10,000 partitions.
name: wide
topics: 1
partitionsPerTopic: 10000
messageSize: 1024
useRandomizedPayloads: true
randomBytesRatio: 1
keyDistributor: RANDOM_NANO
producersPerTopic: 100
subscriptionsPerTopic: 1
consumerPerSubscription: 4
testDurationMinutes: 0.5
leat:
  rate: max
  linger: 1ms
  buffer: 128KiB
