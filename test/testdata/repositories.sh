#!/bin/sh
# Makes the git repositories that builds add, in the current directory. Their commits have the same ids each time.
set -eu
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_AUTHOR_NAME=test GIT_AUTHOR_EMAIL=test@ok.test GIT_AUTHOR_DATE='1600000000 +0000'
export GIT_COMMITTER_NAME=test GIT_COMMITTER_EMAIL=test@ok.test GIT_COMMITTER_DATE='1600000000 +0000'

git init --quiet --initial-branch trunk lib.git
echo lib >lib.git/file
git -C lib.git add file
git -C lib.git commit --quiet --message lib

git init --quiet --initial-branch main app.git
cd app.git
mkdir -p docs/deep
echo first >version
echo page >docs/deep/page
echo 'echo ran' >run.sh
chmod 755 run.sh
ln -s docs link
ln -s /etc outside
git add .
git commit --quiet --message first
git tag --annotate --message v1 v1
git tag light
git branch old

echo second >version
printf '[submodule "lib"]\n\tpath = lib\n\turl = ../lib.git\n' >.gitmodules
git add .
git update-index --add --cacheinfo "160000,$(git -C ../lib.git rev-parse HEAD),lib"
git commit --quiet --message second
