package main

import (
	"bufio"
	"bytes"
	"context"
	"os"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

const lineBufferBytes = 1 << 16

func franzSendLines(address, topic string) {
	client, err := franzClient(address, kgo.DefaultProduceTopic(topic))
	check(err)
	defer client.Close()
	input := bufio.NewScanner(bufio.NewReaderSize(os.Stdin, lineBufferBytes))
	for input.Scan() {
		line := kgo.SliceRecord(bytes.Clone(input.Bytes()))
		client.Produce(context.Background(), line, func(_ *kgo.Record, err error) { check(err) })
	}
	check(input.Err())
	check(client.Flush(context.Background()))
}

func franzPrintLines(address, topic, count string) {
	left, err := strconv.Atoi(count)
	check(err)
	client, err := franzClient(address, kgo.ConsumeTopics(topic))
	check(err)
	defer client.Close()
	// The writer keeps its first error, which Flush returns.
	output := bufio.NewWriterSize(os.Stdout, lineBufferBytes)
	for left > 0 {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		fetches.EachRecord(func(in *kgo.Record) {
			_, _ = output.Write(in.Value)
			_ = output.WriteByte('\n')
			left--
		})
	}
	check(output.Flush())
}
