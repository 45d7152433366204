// Drives franz-go or sarama, as the first argument says. See ../README.md.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"os"
	"time"
)

const (
	sessionTimeout    = 10 * time.Second
	heartbeatInterval = 500 * time.Millisecond
	commitInterval    = 500 * time.Millisecond
)

type record struct {
	Partition int32       `json:"partition"`
	Offset    int64       `json:"offset"`
	Key       *string     `json:"key"`
	Value     *string     `json:"value"`
	Timestamp int64       `json:"timestamp"`
	Headers   [][2]string `json:"headers"`
}

type event struct {
	Event      string  `json:"event"`
	Member     string  `json:"member"`
	Partitions []int32 `json:"partitions"`
	*record
}

type member struct{ address, topic, mode, group, name string }

func (m member) reportChange(change string, partitions []int32) {
	check(json.NewEncoder(os.Stdout).Encode(event{change, m.name, append([]int32{}, partitions...), nil}))
}

func (m member) reportRecord(r record) {
	check(json.NewEncoder(os.Stdout).Encode(event{"record", m.name, nil, &r}))
}

func main() {
	library, command, args := os.Args[1], os.Args[2], os.Args[3:]
	produce, consume := franzProduce, franzConsume
	if library == "sarama" {
		produce, consume = saramaProduce, saramaConsume
	}
	switch command {
	case "produce":
		produce(args[0], args[1], args[2], inputRecords())
	case "send-lines":
		franzSendLines(args[0], args[1])
	case "print-lines":
		franzPrintLines(args[0], args[1], args[2])
	default:
		consume(untilEndOfInput(), member{args[0], args[1], args[2], args[3], args[4]})
	}
}

func untilEndOfInput() context.Context {
	running, cancel := context.WithCancel(context.Background())
	go func() {
		_, err := io.ReadAll(os.Stdin)
		check(err)
		cancel()
	}()
	return running
}

func inputRecords() (records []record) {
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var r record
		check(input.Decode(&r))
		records = append(records, r)
	}
	return records
}

func toBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func toText(data []byte) *string {
	if data == nil {
		return nil
	}
	text := string(data)
	return &text
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
