# shellcheck shell=bash
# Sets up an interactive bash to run cells, since only such a one survives an interrupt.
# The protocol is in kernel.go. The descriptors move out of the way of scripts.
exec 203>&3 204<&4 3>&- 4<&-
set +H +o history
unset HISTFILE MAILCHECK

__ramet_finish() {
  local status=$?
  PS1='' PS2=''
  [[ ${__c-} ]] || return 0 # An interrupt between cells brings a prompt too.
  unset __c
  if ((status)); then
    printf '{"type":"error","error":{"name":"ExitStatus","value":"%d","traceback":""}}\n\1' "$status" >&203
  else
    printf '\0' >&203
  fi
}
readonly PROMPT_COMMAND='{ __ramet_finish; } 2>/dev/null'
__c=1
