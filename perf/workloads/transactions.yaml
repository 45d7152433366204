# Small transactions, each of four keyed records, so that most span several partitions.
name: transactions
topics: 1
partitionsPerTopic: 8
messageSize: 100
useRandomizedPayloads: true
randomBytesRatio: 1
keyDistributor: RANDOM_NANO
producersPerTopic: 16
subscriptionsPerTopic: 1
consumerPerSubscription: 1
testDurationMinutes: 0.5
leat:
  rate: max
  transaction: 4
