package mirror

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
)

// maxRanges is how many operations etcd takes in one transaction.
const maxRanges = 128

// etcd reads keys, and never values, through etcd's JSON gateway.
type etcd struct {
	url *url.URL
}

// keyRange asks for keys or, with CountOnly, for their number.
type keyRange struct {
	Key            []byte `json:"key"`
	RangeEnd       []byte `json:"range_end,omitempty"`
	Revision       uint64 `json:"revision,omitempty,string"`
	MinModRevision uint64 `json:"min_mod_revision,omitempty,string"`
	KeysOnly       bool   `json:"keys_only"`
	CountOnly      bool   `json:"count_only,omitempty"`
}

func under(prefix string) keyRange {
	end := []byte(prefix)
	end[len(end)-1]++
	return keyRange{Key: []byte(prefix), RangeEnd: end}
}

type keys struct {
	Count uint64 `json:"count,string"`
	KVs   []struct {
		ModRevision uint64 `json:"mod_revision,string"`
	} `json:"kvs"`
}

// read answers all ranges at one revision, which it returns.
func (e etcd) read(ctx context.Context, ranges []keyRange) (results []keys, revision uint64, err error) {
	type operation struct {
		Range keyRange `json:"request_range"`
	}
	var txn struct {
		Success []operation `json:"success"`
	}
	for _, r := range ranges {
		r.KeysOnly = true
		txn.Success = append(txn.Success, operation{r})
	}
	body, err := json.Marshal(txn)
	if err != nil {
		return nil, 0, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url.JoinPath("v3/kv/txn").String(), bytes.NewReader(body))
	if err != nil {
		return nil, 0, err
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = resp.Body.Close() }()

	var answer struct {
		Header struct {
			Revision uint64 `json:"revision,string"`
		} `json:"header"`
		Responses []struct {
			Range *keys `json:"response_range"`
		} `json:"responses"`
	}
	if err := json.NewDecoder(resp.Body).Decode(&answer); err != nil {
		return nil, 0, err
	}
	for _, r := range answer.Responses {
		if r.Range != nil {
			results = append(results, *r.Range)
		}
	}
	if len(results) != len(ranges) {
		return nil, 0, fmt.Errorf("etcd answers %s", resp.Status)
	}
	return results, answer.Header.Revision, nil
}
