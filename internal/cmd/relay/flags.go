package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/stream"
)

type flags struct {
	brokers, from, group, to, listen string
	mode, id, protocol, via          string
	onFailure, onLostData            string
	hangKey, failKey, dropKey        string
	workers, copies, batch           int
	work                             time.Duration
	commitInterval, sessionTimeout   time.Duration
	untilEnd                         bool
	options                          []stream.Option // only those given, so that the library's defaults hold
}

// parseFlags returns nil if help was asked for.
func parseFlags(args []string) (*flags, error) {
	f := &flags{}
	set := flag.NewFlagSet("relay", flag.ContinueOnError)
	set.StringVar(&f.brokers, "brokers", "", "the seed brokers, separated by commas")
	set.StringVar(&f.from, "from", "", "the topic to read")
	set.StringVar(&f.group, "group", "", "the group, or the consumer's name in resume mode")
	set.StringVar(&f.to, "to", "", "the topic to write; without it, records are only acked")
	set.StringVar(&f.id, "id", "", "the transactional id")
	set.IntVar(&f.workers, "workers", 1, "calls at once, in key order")
	set.DurationVar(&f.work, "work", 0, "how long each call sleeps")
	set.StringVar(&f.hangKey, "hang-key", "", "a record with this key blocks until it is cancelled")
	set.StringVar(&f.failKey, "fail-key", "", "a record with this key fails for good")
	set.StringVar(&f.dropKey, "drop-key", "", "a record with this key is filtered out")
	set.IntVar(&f.copies, "copies", 0, "make this many outputs of each record, numbered in the header \"copy\"")
	set.IntVar(&f.batch, "batch", 0, "group by this many or one minute, then flatten again")
	set.StringVar(&f.via, "via", "", "reach brokers through proxies, given as BROKER=PROXY and separated by commas")
	set.StringVar(&f.listen, "listen", "", "serve the health endpoints at this address")
	set.DurationVar(&f.commitInterval, "commit-interval", 0, "the time between commits")
	set.DurationVar(&f.sessionTimeout, "session-timeout", 0, "the group's session timeout")
	set.BoolVar(&f.untilEnd, "until-end", false, "complete at the end offsets seen at start")
	choice(set, &f.mode, "mode", "at-least-once", "exactly-once", "share", "resume")
	choice(set, &f.protocol, "protocol", "classic", "consumer")
	choice(set, &f.onFailure, "on-failure", "stop", "skip", "dead-letter")
	choice(set, &f.onLostData, "on-lost-data", "stop", "continue")
	f.duration(set, "max-age", "how long a call may hold a record; 0 turns the check off", stream.MaxAge)
	f.duration(set, "drain", "how long a stop or a revoke waits for started work", stream.Drain)
	switch err := set.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return nil, nil
	case err != nil:
		return nil, err
	case set.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", set.Arg(0))
	case f.brokers == "" || f.from == "" || f.group == "":
		return nil, errors.New("-brokers, -from and -group are required")
	case f.workers < 1 || f.copies < 0 || f.batch < 0 || f.work < 0 || f.sessionTimeout < 0:
		return nil, errors.New("-workers must be at least 1, and -copies, -batch, -work and -session-timeout at least 0")
	case f.mode == "share" && (f.untilEnd || f.commitInterval != 0 || f.sessionTimeout != 0 || f.onLostData != "stop" || f.protocol != "classic"):
		return nil, errors.New("-until-end, -commit-interval, -session-timeout, -on-lost-data and -protocol do not apply to a share group")
	}
	return f, nil
}

// choice defines a flag that takes one of the values, the first by default.
func choice(set *flag.FlagSet, to *string, name string, values ...string) {
	*to = values[0]
	set.Func(name, "one of "+strings.Join(values, ", ")+"; the default is the first", func(value string) error {
		if *to = value; !slices.Contains(values, value) {
			return fmt.Errorf("it must be one of %s", strings.Join(values, ", "))
		}
		return nil
	})
}

func (f *flags) duration(set *flag.FlagSet, name, usage string, option func(time.Duration) stream.Option) {
	set.Func(name, usage, func(value string) error {
		d, err := time.ParseDuration(value)
		f.options = append(f.options, option(d))
		return err
	})
}
