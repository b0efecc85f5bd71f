FROM scratch
ADD https://ok.test/git/app.git#old /branch
ADD https://ok.test/git/app.git#v1 /annotated
ADD https://ok.test/git/app.git#light /light
ADD https://ok.test/git/app.git#be436b833885af0e1b125f08cc76465686419f7b /commit
ADD https://ok.test/git/app.git#main:docs /subdir
ADD --checksum=be436b833885 --chown=5:6 https://ok.test/git/app.git#v1:docs/deep /checked
ADD https://ok.test/git/app.git?branch=main&submodules=false /query
