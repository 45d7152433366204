# steady, with segments rolling and being deleted throughout.
name: retention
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
testDurationMinutes: 10
leat:
  linger: 1ms
  topic-config: [segment.ms=2000, retention.ms=2000]
