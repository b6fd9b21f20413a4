# Can the small model replace the large one in a little assistant?
# The items are model-written, for this example.
baseline: HuggingFaceTB/SmolLM2-360M-Instruct
candidate: HuggingFaceTB/SmolLM2-135M-Instruct
system: Answer briefly.
max_tokens: 40
stop: ["\n"]

checks:
  - name: knows facts
    suite: facts.jsonl
    scorer: contains

  - name: reads reviews
    suite: reviews.csv
    prompt_template: |-
      A customer wrote: "{review}"
      How does the customer feel?
    tolerance: 0.1

  - name: does not refuse
    suite: facts.jsonl
    scorer: refusal
