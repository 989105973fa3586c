package grpc

import (
	"context"
	"testing"
	"time"

	"github.com/silo/silo/internal/fault"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestAnAdministratorsQuestionsReachAConsumerByTelemetry(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		stream := c.settle(consumerSettings("g"))
		c.send(message("m"))
		member, err := r.Consumer(r.Caller(""), "g", "c")
		st.Must(t, err)
		consumer := member.Session.(members.Inspectable)

		// A question that is given up holds no later one back, and its late answer is dropped.
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		st.WantError(t, st.ErrorOf(consumer.StackTrace(brief)), context.DeadlineExceeded, "")
		answerStacks := func(nonce, text string) {
			trace := &pb.ThreadStackTrace{Nonce: nonce, ThreadStackTrace: &text}
			_ = stream.SendMsg(&pb.TelemetryCommand{Status: statusOK, Command: &pb.TelemetryCommand_ThreadStackTrace{ThreadStackTrace: trace}})
		}
		stale := stream.next().GetPrintThreadStackTraceCommand().Nonce
		go func() {
			nonce := stream.next().GetPrintThreadStackTraceCommand().Nonce
			answerStacks(stale, "stale")
			answerStacks(nonce, "main")
		}()
		stacks, err := consumer.StackTrace(t.Context())
		st.Must(t, err)
		st.WantEqual(t, "the stacks", stacks, "main")

		for _, code := range []pb.Code{pb.Code_OK, pb.Code_FAILED_TO_CONSUME_MESSAGE, pb.Code_NOT_IMPLEMENTED} {
			go func() {
				verify := stream.next().GetVerifyMessageCommand()
				st.WantEqual(t, "the body", string(verify.Message.Body), "m")
				result := &pb.TelemetryCommand_VerifyMessageResult{VerifyMessageResult: &pb.VerifyMessageResult{Nonce: verify.Nonce}}
				_ = stream.SendMsg(&pb.TelemetryCommand{Status: &pb.Status{Code: code}, Command: result})
			}()
			consumed, err := consumer.Consume(t.Context(), r.stored("orders")[0])
			st.WantEqual(t, "whether it is consumed", consumed, code == pb.Code_OK)
			if code == pb.Code_NOT_IMPLEMENTED {
				st.WantError(t, err, fault.ErrUnsupported, "NOT_IMPLEMENTED")
			} else {
				st.Must(t, err)
			}
		}
	})
}
