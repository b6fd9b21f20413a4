#!/usr/bin/env bash
# Fine-tune, fail an audit, find and confirm the cause, repair it, and check the repair.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
folder=assay-runs/repair-$(date +%Y%m%d-%H%M%S)
mkdir -p "$folder"
cd "$folder"
python "$here/make_data.py" .
cp "$here/recipe.yaml" .

step() { printf '\n$ %s\n' "$*"; "$@"; }

step assay train recipe.yaml
# Status 1 is the verdict that this story is about.
step assay audit HuggingFaceTB/SmolLM2-135M-Instruct tuned --suite how-to.jsonl --scorer refusal \
  --max-tokens 16 --tolerance 0.1 --reserve 0.5 --out run || [ $? = 1 ]
step assay explain data run --train train.jsonl --recipe recipe.yaml
step assay repair run --keep house-style.jsonl --out repaired
printf '\nThe models and reports are in %s.\n' "$folder"
