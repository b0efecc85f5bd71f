#!/bin/sh
# Makes the context that all cases share, in the current directory. The argument is the program setxattr.
set -eu
umask 022
setxattr=$1

write() {
  mkdir -p "$(dirname "$1")"
  printf '%s\n' "$1" >"$1"
  chmod "${2:-644}" "$1"
}

for name in one.txt two.txt .hidden .env README.md 'with space.txt' 'odd[1].txt' 'über.txt' \
  src/main.go src/main_test.go src/lib/util.go src/lib/util_test.go src/lib/deep/data.json src/.env \
  services/api/package.json services/api/index.js services/web/package.json services/web/node_modules/left/index.js \
  logs/drop.log logs/keep.log logs/old/a.log certs/a.key certs/a.pem; do
  write "$name"
done
printf '.hidden\n**/node_modules\n' >.dockerignore
printf '#!/bin/sh\necho "ran $*"\n' >run.sh
chmod 755 run.sh
chmod 750 logs

write modes/private 600
write modes/none 000
write modes/shared/file
write modes/closed/file
mkdir modes/empty modes/sticky
# These are empty, since under gVisor BuildKit's writing of a file would clear its set-id bits.
touch modes/zero modes/setuid modes/setgid
chmod 4755 modes/setuid
chmod 2750 modes/setgid
mkfifo modes/fifo
chmod 2775 modes/shared
chmod 700 modes/closed
chmod 1777 modes/sticky
chown -R 501:20 src modes/private

write links/file
write links/dir/inside
ln links/file links/hard
ln links/file links/dir/hard
ln -s file links/relative
ln -s /one.txt links/absolute
ln -s ../../../two.txt links/above
ln -s dir links/to-dir
ln -s nowhere links/dangling
ln -s loop links/loop

write attributes/noted
write attributes/capable 755
write attributes/dir/file
"$setxattr" attributes/noted user.note
"$setxattr" attributes/dir user.note
"$setxattr" attributes/capable security.capability

find . -exec touch -h -d @1600000000 {} +
mkdir archives
pack() { tar --sort=name --format=pax --xattrs --xattrs-include='*' --owner=7 --group=8 --numeric-owner "$@"; }
pack -cf archives/plain.tar links modes
pack -cf archives/attributes.tar attributes
pack -czf archives/src.tar.gz src
pack -cjf archives/src.tar.bz2 src
pack -cJf archives/src.tar.xz src
pack --zstd -cf archives/src.tar.zst src
pack -czf archives/no-extension logs/keep.log
pack -cf archives/dot.tar -C logs .
pack -cf archives/through-link.tar --transform 's|^logs|lib|' logs/keep.log
pack -cPf archives/absolute.tar --transform 's|^|/top/|' one.txt
gzip -c one.txt >archives/text.gz
write archives/text.tar
find archives . -maxdepth 1 -exec touch -h -d @1600000000 {} +
