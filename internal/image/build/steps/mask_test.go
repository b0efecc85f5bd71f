package steps

import (
	"strings"
	"testing"
)

// maskInParts cuts an output after every partBytes.
func maskInParts(secrets []string, output string, partBytes int) string {
	var masked strings.Builder
	stream := newMasker(secrets).newStream(func(text string) { masked.WriteString(text) })
	for len(output) > 0 {
		n := min(partBytes, len(output))
		stream.add(output[:n])
		output = output[n:]
	}
	stream.flush()
	return masked.String()
}

func TestMasking(t *testing.T) {
	long := strings.Repeat(".", maxHeldBytes-3)
	for _, c := range []struct {
		name         string
		secrets      []string
		output, want string
	}{
		{"no secrets", nil, "a\nb", "a\nb"},
		{"an empty one", []string{"", " \n"}, "a b\n", "a b\n"},
		{"without its line break", []string{"sesame\n"}, "<sesame>\nsesame", "<****>\n****"},
		{"one within another", []string{"abc", "abcdef"}, "abcdef abc", "**** ****"},
		{"several lines", []string{"{\n  \"key\": 12345\r\n}"}, "{ \"key\": 12345 }", "{ **** }"},
		{"in a long line", []string{"sesame"}, long + "sesame" + long, long + "****" + long},
		{"a long one", []string{strings.Repeat("0123456789", 20)}, strings.Repeat("0123456789", 20) + "!", "************!"},
	} {
		for _, partBytes := range []int{1, 7, 1 << 20} {
			if got := maskInParts(c.secrets, c.output, partBytes); got != c.want {
				t.Errorf("%s, in parts of %d bytes: got %.100q, want %.100q", c.name, partBytes, got, c.want)
			}
		}
	}
}

func FuzzMasking(f *testing.F) {
	f.Add("sesame", "before ", uint8(3))
	f.Fuzz(func(t *testing.T, secret, around string, partBytes uint8) {
		secret = strings.TrimSpace(secret)
		if secret == "" || strings.ContainsAny(secret, "*"+lineEnds) {
			return
		}
		masked := maskInParts([]string{secret}, around+secret+around, int(partBytes)+1)
		if strings.Contains(masked, secret) {
			t.Errorf("%q is in %q", secret, masked)
		}
	})
}
