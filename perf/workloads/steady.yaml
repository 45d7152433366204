# keyed, open-loop. The comparison sets the rate to half of Kafka's top rate.
name: steady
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
