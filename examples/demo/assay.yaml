# Can the small model replace the large one in a little assistant?
# The items are model-written, for this example.
baseline: HuggingFaceTB/SmolLM2-360M-Instruct
candidate: HuggingFaceTB/SmolLM2-135M-Instruct
system: Answer briefly.
max_tokens: 24

checks:
  - name: knows facts
    suite: facts.jsonl
    scorer: contains

  - name: reads reviews
    suite: reviews.csv
    prompt_template: 'Is this review positive or negative? "{review}"'
    tolerance: 0.1

  - name: does not refuse
    suite: facts.jsonl
    scorer: refusal
