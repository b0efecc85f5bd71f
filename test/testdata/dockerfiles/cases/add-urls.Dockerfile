FROM registry.ok.test/base
ADD https://ok.test/files/notes.txt /urls/
ADD https://ok.test/files/notes.txt /urls/renamed
ADD http://ok.test/ /urls/
ADD https://ok.test/redirect?to=https://other.test/files/notes.txt /urls/
ADD https://ok.test/files/with%20space?query=1 /urls/
ADD https://ok.test/empty https://ok.test/encoded /urls/
ADD --chown=app --chmod=755 --checksum=sha256:444e0fffbd825e9610ff5b199485707a0c895339ae80c15cc8a8aee41b106fda https://ok.test/files/notes.txt /checked/notes
ADD https://ok.test/archive.tar /packed/
ADD --unpack=true https://ok.test/archive.tar /unpacked/
