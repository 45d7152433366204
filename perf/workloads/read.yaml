# Fills a topic with 1 MB batches. Run it with --topic and --keep-topics, then replay the topic
# with: leat bench --topic NAME --producers 0
name: read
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
  total: 128MB
  batch-size: 1MB
  linger: 100ms
