# Copy to .github/workflows/ in the repository that holds your results.
name: Model gate

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # The path of your copy of assay, such as a submodule.
      - run: pip install ./tools/assay
      # Undecided blocks the pull request. To let it through, add --allow-undecided.
      # `assay audit --config assay.yaml --out gate` works here too.
      - run: assay compare results/baseline results/candidate --tolerance 0.03 --out gate
      - if: ${{ always() && hashFiles('gate/report.md') != '' }}
        run: cat gate/report.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gate
          path: gate
