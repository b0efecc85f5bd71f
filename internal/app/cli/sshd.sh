#!/bin/sh
# Serves one SSH connection on the standard streams, as root in a sandbox. Argument: the client's public key.
sshd=$(PATH=$PATH:/usr/sbin command -v sshd) || {
  echo "this sandbox has no sshd; add the package openssh-server to its image" >&2
  exit 127
}
dir=$(mktemp -d /dev/shm/ssh.XXXXXX) || exit
trap 'rm -rf "$dir"' EXIT
chmod 711 "$dir"
mkdir -p /run/sshd
echo "$1" >"$dir/keys"
ssh-keygen -q -t ed25519 -N '' -f "$dir/host" </dev/null

# sshd would drop the sandbox's variables.
(unset HOME USER LOGNAME SHELL PWD OLDPWD SHLVL TERM && export -p) >"$dir/session"
cat >>"$dir/session" <<'EOF'
[ "$SSH_ORIGINAL_COMMAND" ] || exec "$SHELL" -l
exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"
EOF
for sftp in /usr/lib/openssh/sftp-server /usr/libexec/openssh/sftp-server /usr/lib/ssh/sftp-server; do [ -x $sftp ] && break; done

# A fork has the server's half of a connection, which ends once its client is missed.
cat >"$dir/config" <<EOF
HostKey $dir/host
AuthorizedKeysFile $dir/keys
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
PrintMotd no
PrintLastLog no
AcceptEnv LANG LC_* GIT_PROTOCOL
ClientAliveInterval 60
Subsystem sftp $sftp
ForceCommand exec /bin/sh $dir/session
LogLevel FATAL
EOF
"$sshd" -i -e -f "$dir/config"
