package sandbox

import (
	"encoding/json"
	"testing"
)

func TestWhatARequestInherits(t *testing.T) {
	for _, c := range []struct {
		kept, asked, want string
		ownRules          bool
	}{
		{kept: `{}`, asked: `{"deny":["*"],"wake":true}`, want: `{"deny":["*"],"wake":true}`},
		{kept: `{"disabled":true}`, asked: `{"public":true}`, want: `{"disabled":true,"public":true}`},
		{kept: `{"disabled":true}`, asked: `{"deny":["a.test"]}`, want: `{"disabled":true,"deny":["a.test"]}`},
		{kept: `{"disabled":true}`, asked: `{"link":"app"}`, want: `{"allow":[],"link":"app"}`},
		{kept: `{"disabled":true,"deny":["a.test"]}`, asked: `{"allow":["a.test"]}`, want: `{"allow":["a.test"]}`},
		{kept: `{"disabled":true,"max_connections":9}`, asked: `{}`, ownRules: true, want: `{"max_connections":9}`},
		{kept: `{"allow":[]}`, asked: `{}`, want: `{"allow":[]}`},
		{kept: `{"allow":["*.test"]}`, asked: `{"deny":["a.test"]}`, want: `{"allow":["*.test"],"deny":["a.test"]}`},
		{kept: `{"max_kib_per_second":5,"max_connections":9}`, asked: `{"max_connections":20}`, want: `{"max_kib_per_second":5,"max_connections":20}`},
	} {
		var kept Egress
		request := CreateRequest{OwnRules: c.ownRules}
		if json.Unmarshal([]byte(c.kept), &kept) != nil || json.Unmarshal([]byte(c.asked), &request.Network) != nil {
			t.Fatalf("%+v is not JSON", c)
		}
		if got, _ := json.Marshal(request.NetworkOver(kept)); string(got) != c.want {
			t.Errorf("%s over %s: got %s, want %s", c.asked, c.kept, got, c.want)
		}
	}
}
