// Command kfake runs three of franz-go's fake brokers on loopback. It prints their addresses, and
// ends when its standard input does.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"
)

func main() {
	cluster := kfake.MustCluster(kfake.NumBrokers(3))
	defer cluster.Close()
	// The conformance cases create topics at the first address, and the last broker is the controller.
	addresses := cluster.ListenAddrs()
	slices.Reverse(addresses)
	fmt.Println(strings.Join(addresses, ","))
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		log.Print(err)
	}
}
