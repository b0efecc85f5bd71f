package jail

import (
	"fmt"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"
)

// Calls are system calls by their numbers, each with the arguments that it may have.
type Calls map[uintptr]seccomp.SyscallRule

// AnyArguments allows some calls whatever their arguments.
func AnyArguments(numbers ...uintptr) Calls {
	calls := make(Calls)
	for _, number := range numbers {
		calls[number] = seccomp.MatchAll{}
	}
	return calls
}

// runtimeCalls are what Go needs to run, and to use the descriptors that it has. All exist on both amd64 and arm64.
func runtimeCalls() Calls {
	calls := AnyArguments(
		unix.SYS_READ, unix.SYS_WRITE, unix.SYS_CLOSE, unix.SYS_FUTEX, unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY,
		unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, unix.SYS_EVENTFD2,
		unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_CLOCK_GETTIME, unix.SYS_GETTIMEOFDAY, unix.SYS_GETRANDOM, unix.SYS_MUNMAP, unix.SYS_MADVISE,
		unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_RESTART_SYSCALL,
		unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_TGKILL, unix.SYS_EXIT, unix.SYS_EXIT_GROUP, // It is alone in its PID namespace.
		unix.SYS_BRK, unix.SYS_RSEQ, unix.SYS_SET_ROBUST_LIST, // for the C library's threads, in a build with cgo
	)
	anything := seccomp.AnyValue{}
	notExecutable := seccomp.PerArg{anything, anything, seccomp.MaskedEqual(unix.PROT_EXEC, 0)}
	calls[unix.SYS_MMAP] = notExecutable
	calls[unix.SYS_MPROTECT] = notExecutable
	// A thread cannot have a user namespace of its own, and the other namespaces take a capability.
	calls[unix.SYS_CLONE] = seccomp.PerArg{seccomp.MaskedEqual(unix.CLONE_THREAD, unix.CLONE_THREAD)}
	calls[unix.SYS_FCNTL] = seccomp.Or{seccomp.PerArg{anything, seccomp.EqualTo(unix.F_GETFL)}, seccomp.PerArg{anything, seccomp.EqualTo(unix.F_SETFL)}}
	return calls
}

// installFilter answers all other calls with ENOSYS, as an older kernel would. So the C library falls
// back from clone3, whose flags no filter can read, and a call that a later Go only tries does no harm.
func installFilter(own Calls) error {
	rules := seccomp.MakeSyscallRules(runtimeCalls()).Merge(seccomp.MakeSyscallRules(own))
	program := seccomp.Program{
		RuleSets: []seccomp.RuleSet{{Rules: rules, Action: seccomp.Allow}},
		Options:  seccomp.ProgramOptions{DefaultAction: seccomp.ReturnError.Code(uint16(unix.ENOSYS)), BadArchAction: seccomp.KillProcess, SkipOptimizations: true},
	}
	instructions, _, err := program.Build()
	if err != nil {
		return fmt.Errorf("compile the seccomp filter: %w", err)
	}
	if err := seccomp.SetFilter(instructions); err != nil {
		return fmt.Errorf("install the seccomp filter: %w", err)
	}
	return nil
}
