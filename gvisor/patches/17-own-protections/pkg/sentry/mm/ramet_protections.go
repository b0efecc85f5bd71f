package mm

import "gvisor.dev/gvisor/pkg/hostarch"

// outgrowsVMA reports whether an access would give the permissions of vseg to a part of pseg that lies outside it.
func (pseg pmaIterator) outgrowsVMA(vseg vmaIterator, at hostarch.AccessType, forPin bool) bool {
	if vseg.Range().IsSupersetOf(pseg.Range()) {
		return false
	}
	pma := pseg.ValuePtr()
	if pma.needCOW && (at.Write || forPin) {
		return true
	}
	return !pma.translatePerms.SupersetOf(at)
}
