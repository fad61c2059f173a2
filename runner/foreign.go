package runner

// An Inherited machine may have been made by another program under the name that we would give it.
type Inherited interface {
	Machine
	// Foreign reports that nothing shows it to be ours.
	Foreign() bool
}

// Foreign reports, once connected, that another program made the machine. Its workspace may then
// hold work although we never seeded it.
func (sb *Sandbox) Foreign() bool {
	machine := sb.connection.machine.Load()
	if machine == nil {
		return false
	}
	inherited, ok := (*machine).(Inherited)
	return ok && inherited.Foreign()
}
