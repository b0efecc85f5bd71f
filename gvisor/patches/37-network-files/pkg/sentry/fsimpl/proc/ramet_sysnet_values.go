package proc

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/syserr"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// netSetting is one sysctl of one namespace.
type netSetting struct {
	get func() string
	set func(ctx context.Context, words []string) error
}

// fixedSetting is one that the stack cannot change. Writing the value that it has succeeds.
func fixedSetting(words ...string) netSetting {
	return netSetting{
		get: func() string { return strings.Join(words, "\t") },
		set: func(_ context.Context, written []string) error {
			if !slices.Equal(written, words) {
				return linuxerr.EINVAL
			}
			return nil
		},
	}
}

// numbersSetting is a row of numbers from least to most. A write may leave out the last ones.
func numbersSetting(least, most int, get func() []int, set func(context.Context, []int) error) netSetting {
	return netSetting{
		get: func() string {
			var words []string
			for _, number := range get() {
				words = append(words, strconv.Itoa(number))
			}
			return strings.Join(words, "\t")
		},
		set: func(ctx context.Context, words []string) error {
			numbers := get()
			if len(words) == 0 || len(words) > len(numbers) {
				return linuxerr.EINVAL
			}
			for i, word := range words {
				number, err := strconv.Atoi(word)
				if err != nil || number < least || number > most {
					return linuxerr.EINVAL
				}
				numbers[i] = number
			}
			return set(ctx, numbers)
		},
	}
}

func numberSetting(least, most int, get func() int, set func(context.Context, int) error) netSetting {
	return numbersSetting(least, most,
		func() []int { return []int{get()} },
		func(ctx context.Context, numbers []int) error { return set(ctx, numbers[0]) })
}

func switchSetting(isOn func() bool, turn func(context.Context, bool) error) netSetting {
	get := func() int {
		if isOn() {
			return 1
		}
		return 0
	}
	return numberSetting(0, 1, get, func(ctx context.Context, number int) error { return turn(ctx, number == 1) })
}

// storedSetting is one of netstack.Settings.
func storedSetting(stored *atomicbitops.Int32, initial, most int) netSetting {
	get := func() int {
		if number := stored.Load(); number != 0 {
			return int(number)
		}
		return initial
	}
	return numberSetting(1, most, get, func(_ context.Context, number int) error {
		stored.Store(int32(number))
		return nil
	})
}

// tcpOption is a pointer to one of TCP's options.
type tcpOption[T any] interface {
	*T
	tcpip.GettableTransportProtocolOption
	tcpip.SettableTransportProtocolOption
}

func getTCP[T any, P tcpOption[T]](s *netstack.Stack) T {
	var value T
	_ = s.Stack.TransportProtocolOption(header.TCPProtocolNumber, P(&value)) // TCP knows all that are asked for.
	return value
}

func setTCP[T any, P tcpOption[T]](s *netstack.Stack, value T) error {
	return stackError(s.Stack.SetTransportProtocolOption(header.TCPProtocolNumber, P(&value)))
}

func tcpSwitch[T ~bool, P tcpOption[T]](s *netstack.Stack) netSetting {
	return switchSetting(
		func() bool { return bool(getTCP[T, P](s)) },
		func(_ context.Context, on bool) error { return setTCP[T, P](s, T(on)) })
}

func tcpNumber[T ~uint8 | ~int32 | ~uint64, P tcpOption[T]](s *netstack.Stack, least, most int) netSetting {
	return numberSetting(least, most,
		func() int { return int(getTCP[T, P](s)) },
		func(_ context.Context, number int) error { return setTCP[T, P](s, T(number)) })
}

func tcpSeconds[T ~int64, P tcpOption[T]](s *netstack.Stack, most int) netSetting {
	return numberSetting(1, most,
		func() int { return int(time.Duration(getTCP[T, P](s)) / time.Second) },
		func(_ context.Context, seconds int) error {
			return setTCP[T, P](s, T(time.Duration(seconds)*time.Second))
		})
}

func stackError(err tcpip.Error) error {
	return syserr.TranslateNetstackError(err).ToError()
}
