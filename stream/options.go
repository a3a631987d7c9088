package stream

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/weir/weir/internal/host"
)

// An Option sets up a stage or, given to [To] or [ForEach], a pipeline. A stage's option that is given to To applies
// to the sink. [OnFailure], [OutageAfter], [MaxAge] and [NackAtMaxAge] given to To are the defaults of every stage.
type Option struct {
	reach reach
	apply func(*settings) error
}

type reach int

const (
	oneStage     reach = iota // given to To, it is for the sink
	anyStage                  // given to To, it is for every stage
	onlyPipeline              // it is for To alone
	itself                    // it is for whatever it is given to
)

type settings struct {
	name string

	backoff  Backoff
	timeout  time.Duration
	limiter  Limiter
	pure     bool
	perEpoch bool

	policy      *Sink[*Failure] // nil to stop
	outageAfter int
	maxAge      time.Duration
	nackOverdue bool

	drain        time.Duration
	budget       host.Load
	log          *slog.Logger
	sinceReceipt bool
	intercept    func(context.Context, StageInfo) Interceptor
}

func defaultSettings() settings {
	return settings{
		name:        "weir",
		backoff:     Backoff{Attempts: 1}.withDefaults(),
		outageAfter: 10,
		maxAge:      time.Minute,
		drain:       20 * time.Second,
		budget:      host.Load{Records: 100_000, Bytes: 64 << 20},
		log:         slog.Default(),
	}
}

// option returns an option that sets something if ok, and otherwise fails with the formatted complaint.
func option(r reach, set func(*settings), ok bool, format string, args ...any) Option {
	return Option{r, func(s *settings) error {
		if !ok {
			return fmt.Errorf(format, args...)
		}
		set(s)
		return nil
	}}
}

// Name names a stage or a pipeline in errors, logs and health. A stage is named after its operator by default, and a
// pipeline "weir".
func Name(name string) Option {
	return option(itself, func(s *settings) { s.name = name }, name != "", "Name is empty; give one or leave it out")
}

// Pure declares that the stage's function has no effects, so a record that has gone no further is dropped on a stop
// or a revoke, not waited for. Marking a stage that has effects makes them happen twice.
func Pure() Option {
	return option(oneStage, func(s *settings) { s.pure = true }, true, "")
}

// PerEpoch gives [Scan], [Distinct] or [Skip] fresh state for each assignment of each partition. They need it on a
// source that redelivers, where state that outlived an assignment would take a redelivered record for a new one.
func PerEpoch() Option {
	return option(oneStage, func(s *settings) { s.perEpoch = true }, true, "")
}

// Timeout cancels the context of each attempt after d. The error that results can be retried like any other.
func Timeout(d time.Duration) Option {
	return option(oneStage, func(s *settings) { s.timeout = d }, d > 0, "Timeout is %v; it must be above 0", d)
}

// A Limiter paces calls. *rate.Limiter of golang.org/x/time/rate is one.
type Limiter interface {
	Wait(context.Context) error
}

// RateLimit makes each attempt, retries included, wait for the limiter. The wait does not count towards the max age.
func RateLimit(l Limiter) Option {
	return option(oneStage, func(s *settings) { s.limiter = l }, l != nil, "the Limiter is nil; give one such as rate.NewLimiter")
}

// MaxAge is how long user code may hold one record, in one call or as an unsettled [Message], before liveness fails.
// The default is 60 s, and 0 turns the check off. Ages are sampled, so a failure can show up to half a second late.
func MaxAge(d time.Duration) Option {
	return option(anyStage, func(s *settings) { s.maxAge = d }, d >= 0, "MaxAge is %v; it must be above 0, or 0 for no check", d)
}

// NackAtMaxAge sends a record that is past the max age to the failure policy, with a [*health.MaxAgeError], in place of
// failing liveness. A call's context is cancelled then; one that has not returned by twice the max age still fails
// liveness.
func NackAtMaxAge() Option {
	return option(anyStage, func(s *settings) { s.nackOverdue = true }, true, "")
}

// MaxAgeSinceReceipt also judges the pipeline's max age by the time since a Kafka record was received, waits included.
// A consumer that is merely slow, or waiting out an outage, then fails liveness.
func MaxAgeSinceReceipt() Option {
	return option(onlyPipeline, func(s *settings) { s.sinceReceipt = true }, true, "")
}

// Drain is how long a stop or a revoke waits for started work. The default is 20 s, which leaves time to commit and
// close within Kubernetes' 30 s. With 0, running calls are cancelled at once.
func Drain(limit time.Duration) Option {
	return option(onlyPipeline, func(s *settings) { s.drain = limit }, limit >= 0, "Drain is %v; it must be 0 or more", limit)
}

// Budget bounds the records, and their bytes, that each Kafka source has in flight. The defaults are 100,000 and
// 64 MiB. One partition can take up to half. A record larger than the budget is let in alone.
func Budget(records int, bytes int64) Option {
	return option(onlyPipeline, func(s *settings) { s.budget = host.Load{Records: int64(records), Bytes: bytes} },
		records > 0 && bytes > 0, "Budget is %d records and %d bytes; both must be above 0", records, bytes)
}

// Logger sets where the pipeline logs; the default is slog.Default. Logs name stages and offsets. They hold no
// payloads, and so no errors from user code.
func Logger(log *slog.Logger) Option {
	return option(onlyPipeline, func(s *settings) { s.log = log }, log != nil, "Logger is nil; give one or leave it out")
}
