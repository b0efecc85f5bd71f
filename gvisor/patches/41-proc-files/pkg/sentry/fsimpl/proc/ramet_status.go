package proc

import (
	"bytes"
	"fmt"

	"gvisor.dev/gvisor/pkg/bitmap"
)

// writeUmask lets a program read its umask without changing it, which other threads would notice.
func (s *statusFD) writeUmask(buf *bytes.Buffer) {
	if files := s.task.FSContext(); files != nil {
		fmt.Fprintf(buf, "Umask:\t%04o\n", files.Umask())
	}
}

// writeNamespaceIDs writes the task's ids in each PID namespace, from the reader's down to its own.
func (s *statusFD) writeNamespaceIDs(buf *bytes.Buffer) {
	namespaces := s.task.NamespacesDownFrom(s.pidns)
	buf.WriteString("NStgid:")
	for _, ns := range namespaces {
		fmt.Fprintf(buf, "\t%d", ns.IDOfThreadGroup(s.task.ThreadGroup()))
	}
	buf.WriteString("\nNSpid:")
	for _, ns := range namespaces {
		fmt.Fprintf(buf, "\t%d", ns.IDOfTask(s.task))
	}
	buf.WriteString("\n")
}

func (s *statusFD) writeAllowedCPUs(buf *bytes.Buffer) {
	var mask uint64
	list := bitmap.New(64)
	s.task.EffectiveCPUMask().ForEachCPU(func(cpu uint) {
		mask |= 1 << cpu
		list.Add(uint32(cpu))
	})
	// Linux pads the mask to the number of CPUs, and puts a comma after each 32 of them.
	digits := int(s.task.Kernel().ApplicationCores()+3) / 4
	text := fmt.Sprintf("%0*x", digits, mask)
	if split := len(text) - 8; split > 0 {
		text = text[:split] + "," + text[split:]
	}
	fmt.Fprintf(buf, "Cpus_allowed:\t%s\nCpus_allowed_list:\t%s\n", text, bitmap.FormatList(&list))
}
