#!/usr/bin/env bash
# Runs a Harbor task eight times at once, from a template that does not exist yet. The oracle is a scripted agent.
set -euo pipefail
export HARBOR_TELEMETRY=0 LITELLM_LOCAL_MODEL_COST_MAP=True
mkdir -p task/{environment,solution,tests}
echo 'Count the lines of input into answer.' >task/instruction.md
echo 'version = "1.0"' >task/task.toml
seq 3 >task/environment/input
printf 'FROM %s\nENV WANTED=3\nWORKDIR /app\nCOPY input .\n' "$IMAGE" >task/environment/Dockerfile
printf '#!/bin/bash\nwc -l <input >answer\n' >task/solution/solve.sh
cat >task/tests/test.sh <<'END'
#!/bin/bash
echo $(($(cat /app/answer) == WANTED)) >/logs/verifier/reward.txt
END
"$TOOLS/frameworks/harbor/bin/harbor" run --path task --agent oracle --env e2b --n-attempts 8 --n-concurrent 8 --quiet --yes
[ "$(cat jobs/*/*/verifier/reward.txt | xargs)" = '1 1 1 1 1 1 1 1' ] || { cat jobs/*/*/exception.txt; exit 1; }
echo passed
