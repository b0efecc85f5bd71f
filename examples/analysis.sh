#!/usr/bin/env bash
# Loads data once, fits three models in forks, keeps the best, undoes a mistake,
# and saves a figure in the current directory.
set -euo pipefail
id=$(ramet create --template code-interpreter --history)
forks=()
trap 'ramet rm "$id" "${forks[@]}" 2>/dev/null || true' EXIT

ramet code "$id" <<'PYTHON'
import numpy as np, pandas as pd
x = np.linspace(0, 10, 500)
sales = pd.DataFrame({"x": x, "y": (x - 4) ** 2 + np.random.normal(0, 1, len(x))})
train, test = sales[sales.x < 8], sales[sales.x >= 8]
PYTHON

mapfile -t forks < <(ramet fork --count 3 "$id")
degrees=(1 2 12)
best=$(for i in 0 1 2; do
  error=$(ramet code "${forks[i]}" "model = np.polynomial.Polynomial.fit(train.x, train.y, ${degrees[i]}); float((model(test.x) - test.y).abs().mean())")
  echo "degree ${degrees[i]} is off by $error" >&2
  echo "$error ${forks[i]}"
done | sort -g | awk 'NR == 1 { print $2 }')
ramet promote "$best" >/dev/null
ramet code "$id" 'print("kept degree", model.degree())'

ramet code "$id" 'sales = sales.head(0)  # a mistake'
ramet history "$id"
ramet rewind "$id" 3 >/dev/null
ramet code "$id" 'print("rows after the rewind:", len(sales))'
ramet code --figures . "$id" 'sales.assign(fit=model(sales.x)).plot(x="x");'
