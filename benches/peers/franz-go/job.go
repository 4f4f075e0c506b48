package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	bufferBytes    = 32 << 20
	commitInterval = 100 * time.Millisecond
	keyCount       = 1 << 14
	keyLen         = 16
)

// job holds the name=value arguments that benches/src/driver/job.rs describes.
type job map[string]string

func parseJob(arguments []string) job {
	parsed := job{}
	for _, argument := range arguments {
		name, value, _ := strings.Cut(argument, "=")
		parsed[name] = value
	}
	return parsed
}

func (j job) number(name string) int {
	value, err := strconv.Atoi(j[name])
	check(err)
	return value
}

func (j job) flag(name string) bool {
	return j[name] == "true"
}

// meter measures the process's CPU time and the time on the wall.
type meter struct {
	cpu  int64
	wall time.Time
}

func startMeter() meter {
	return meter{cpuNanos(), time.Now()}
}

func (m meter) stop(records int) string {
	cpu, wall := cpuNanos()-m.cpu, time.Since(m.wall).Nanoseconds()
	return fmt.Sprintf("records=%d cpu_ns=%d wall_ns=%d", records, cpu, wall)
}

func cpuNanos() int64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
