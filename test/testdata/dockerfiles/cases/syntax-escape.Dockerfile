# escape=`
from registry.ok.test/base as Lower
env WINDOWS=C:\dir `
    NEXT=line
run echo "$WINDOWS" `
  # A comment inside an instruction

  "$NEXT" >/joined
FROM lower
  Copy one.txt `
    /copied
