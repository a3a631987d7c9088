package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/stream"
)

type receipt struct {
	Order int `json:"order"`
	Cents int `json:"cents"`
}

// A client calls the payment API.
type client struct {
	http *http.Client
	url  string
}

func (c client) charge(ctx context.Context, o demo.Order) (r receipt, err error) {
	body, err := json.Marshal(o)
	if err != nil {
		return r, stream.Permanent(err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return r, stream.Fatal(err)
	}
	// A retry or a redelivery repeats the call; the key lets the API charge only once.
	req.Header.Set("Idempotency-Key", strconv.Itoa(o.ID))
	resp, err := c.http.Do(req)
	if err != nil {
		return r, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return r, refusal(resp)
	}
	err = json.NewDecoder(resp.Body).Decode(&r)
	return r, err
}

// refusal tells the pipeline whose fault an answer is: the order's, this service's, or nobody's for long.
func refusal(resp *http.Response) error {
	err := fmt.Errorf("the payment API answered %d", resp.StatusCode)
	switch resp.StatusCode {
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return stream.Permanent(err)
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		return stream.Fatal(err)
	}
	if seconds, bad := strconv.Atoi(resp.Header.Get("Retry-After")); bad == nil {
		return stream.RetryAfter(err, time.Duration(seconds)*time.Second)
	}
	return err
}
