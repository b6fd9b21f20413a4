# Prefer a small edit of each rejected reply. The editor may also be a model, as openai:gpt-4o.
kind: bridge
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: data/pairs.jsonl
out: runs/bridge
editor: python:rules.py:mend
adapter: {name: lora, layers: 10}
training: {learning_rate: 3e-3, steps: 24}
audit:
  all_items: true
  checks:
    - suite: data/held-out.jsonl
      columns: {answer: chosen, wrong: rejected}
      scorer: choice
      scorer_options: {method: likelihood}
