# Prefer polite replies, and watch the KL and a held-out check on the way.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: data/pairs.jsonl
out: runs/chi-po
objective: {name: chi-po, beta: 0.1}
adapter: {name: lora, layers: 10}
learning_rate: 3e-3
steps: 24
callbacks:
  - name: monitor
    held_out: {suite: data/held-out.jsonl, columns: {answer: chosen}, scorer: likelihood}
    looks: 3
    rows: 16
    max_tokens: 24
audit:
  all_items: true
  checks:
    - suite: data/held-out.jsonl
      columns: {answer: chosen, wrong: rejected}
      scorer: choice
      scorer_options: {method: likelihood}
