# steady, while consumers drain a backlog of ten times the broker's memory.
name: backlog
topics: 1
partitionsPerTopic: 288
messageSize: 1024
useRandomizedPayloads: true
randomBytesRatio: 1
keyDistributor: RANDOM_NANO
producersPerTopic: 100
subscriptionsPerTopic: 1
consumerPerSubscription: 4
producerRate: 10000
testDurationMinutes: 0.5
leat:
  linger: 1ms
  backlog: 2560MiB
