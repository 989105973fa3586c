package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/silo/silo/internal/server/remoting/wire"
)

const requestTimeout = 10 * time.Second

// ask sends one request to one server, where a client would choose by the routes. It takes the
// request's fields as names and values in turn. A refusal is returned as both an answer and an error.
func ask(addr string, code wire.Code, body string, fields ...any) (*wire.Command, error) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	client := wire.NewServer(wire.Config{Logger: slog.New(slog.DiscardHandler)})
	defer client.Close()
	peer, err := client.Dial(ctx, addr, nil)
	if err != nil {
		return nil, err
	}
	request := wire.Command{Code: code, Body: []byte(body)}
	for pair := range slices.Chunk(fields, 2) {
		request.Fields = append(request.Fields, wire.Text(fmt.Sprint(pair[0]), fmt.Sprint(pair[1])))
	}
	answer, err := peer.Ask(ctx, request)
	if err == nil {
		err = answer.Err()
	}
	if err != nil {
		err = fmt.Errorf("request %d to %s: %w", code, addr, err)
	}
	return answer, err
}

// askFor decodes the body of the answer.
func askFor[T any](addr string, code wire.Code, body string, fields ...any) (result T, err error) {
	answer, err := ask(addr, code, body, fields...)
	if err == nil {
		err = json.Unmarshal(answer.Body, &result)
	}
	return result, err
}
