package apply

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOverlay(t *testing.T) {
	for name, c := range map[string]struct{ live, wanted, want string }{
		"a default stays":            {`{"ports":[{"port":1,"protocol":"TCP"}]}`, `{"ports":[{"port":1}]}`, `{"ports":[{"port":1,"protocol":"TCP"}]}`},
		"an edit is undone":          {`{"data":{"a":"2","b":"3"}}`, `{"data":{"a":"1"}}`, `{"data":{"a":"1","b":"3"}}`},
		"an added item goes":         {`{"rules":["a","b"]}`, `{"rules":["a"]}`, `{"rules":["a"]}`},
		"a removed field is back":    {`{}`, `{"data":{"a":"1"}}`, `{"data":{"a":"1"}}`},
		"what the server leaves out": {`{}`, `{"rules":[],"data":{},"immutable":false,"type":""}`, `{}`},
	} {
		t.Run(name, func(t *testing.T) {
			var live, wanted any
			require.NoError(t, errors.Join(json.Unmarshal([]byte(c.live), &live), json.Unmarshal([]byte(c.wanted), &wanted)))
			result, err := json.Marshal(overlay(live, wanted))
			require.NoError(t, err)
			assert.JSONEq(t, c.want, string(result))
		})
	}
}
